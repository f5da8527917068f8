# The launcher: one small process that forks for the server, since a fork of the server stalls all its requests.
#
# A request on stdin is its length, a newline, and words that each end in a NUL: an id, and then steps. A child takes
# the steps. The replies on stdout are lines: `ID out HEX` and `ID err HEX` with what the steps printed, and then
# `ID end STATUS`. The launcher exits when the server does, and leaves its children to finish or to be fenced.

package Launcher;

use strict;

my ($SYS_pidfd_open, $MFD_CLOEXEC) = (434, 1);
# Children share the stream of replies, and a short write is never split.
my $BYTES_PER_LINE = 1000;
my $MAX_ERROR_BYTES = 2000;

my ($SYS_memfd_create, $SYS_exit_group, $replies, $own_id, $output, $errors);

# Perl's own exit frees every value first, for which a child must copy most of its parent's memory.
sub quit { syscall $SYS_exit_group, $_[0] }

sub reply { syswrite $replies, "@_\n" }

# The server never writes to the stream of replies, so it can be read only once the server has closed it.
sub is_abandoned {
    return 0 unless $replies;
    vec(my $ready = '', fileno $replies, 1) = 1;
    return select($ready, undef, undef, 0) > 0;
}

sub capture {
    my ($stream) = @_;
    my $descriptor = syscall $SYS_memfd_create, my $name = 'output', $MFD_CLOEXEC;
    open my $file, '+<&=', $descriptor or die "memfd: $!\n";
    open $stream, '>&', $file or die "memfd: $!\n";
    return $file;
}

sub send_captured {
    my ($kind, $file, $most) = @_;
    my $size = -s $file or return;
    sysseek $file, $most && $size > $most ? $size - $most : 0, 0;
    while (sysread $file, my $bytes, $BYTES_PER_LINE) {
        reply $own_id, $kind, unpack 'H*', $bytes;
    }
}

# The exit of a child that has made mounts waits for the kernel to drop them. A start need not wait with it.
sub reply_early {
    send_captured 'out', $output;
    reply $own_id, 'end', 0;
    quit 0;
}

sub work {
    my ($take_steps, @steps) = @_;
    open STDIN, '<', '/dev/null';
    ($output, $errors) = map { capture $_ } \*STDOUT, \*STDERR;
    $| = 1;
    my $worker = $$;
    my $succeeded = eval { $take_steps->(@steps); 1 };
    print STDERR $@ unless $succeeded;
    # A step's own child ends up here too, if it dies.
    quit 1 if $$ != $worker;
    send_captured 'out', $output;
    send_captured 'err', $errors, $MAX_ERROR_BYTES unless $succeeded;
    quit($succeeded ? 0 : 1);
}

sub serve {
    (my $take_steps, $SYS_memfd_create, $SYS_exit_group) = @_;
    open $replies, '>&', \*STDOUT or die "stdout: $!\n";
    my ($unread, %children) = ('');

    my $begin = sub {
        my ($id, @steps) = @_;
        my $pid = fork;
        if (!defined $pid) {
            reply $id, 'err', unpack 'H*', "fork: $!";
            return reply $id, 'end', 1;
        }
        if (!$pid) {
            ($own_id, %children) = ($id);
            work $take_steps, @steps;
        }
        # It can be read once the child has exited. Unlike a signal, that cannot slip in before the wait.
        open my $exit, '<&=', syscall $SYS_pidfd_open, $pid, 0 or die "pidfd: $!\n";
        $children{ fileno $exit } = { id => $id, pid => $pid, exit => $exit };
    };

    until (is_abandoned) {
        my $ready = '';
        vec($ready, $_, 1) = 1 for 0, keys %children;
        select($ready, undef, undef, undef) > 0 or next;
        for my $child (map { delete $children{$_} } grep { vec $ready, $_, 1 } keys %children) {
            waitpid $child->{pid}, 0;
            reply $child->{id}, 'end', $?;
        }
        next unless vec $ready, 0, 1;
        sysread STDIN, $unread, 65536, length $unread or last;
        while ($unread =~ /\A(\d+)\n/ && length $unread >= $+[0] + $1) {
            my ($start, $length) = ($+[0], $1);
            my $request = substr substr($unread, 0, $start + $length, ''), $start;
            $begin->($request =~ /([^\0]*)\0/g);
        }
    }
}

1;
