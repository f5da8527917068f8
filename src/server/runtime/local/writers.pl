# Prints "PID BYTES" for each box: what its processes, and the children that they have reaped, have written to disks.
# An ordinary user may read the counters of a box's root only from inside that box's user namespace.
#
#   perl writers.pl SETNS_SYSCALL PID...      (the host's number for each box's first process)

use strict;

my ($SYS_setns, @boxes) = map { $_ + 0 } @ARGV;
my $CLONE_NEWUSER = 0x10000000;

sub read_file {
    open my $file, '<', $_[0] or return '';
    local $/;
    return <$file> // '';
}

my %children;
opendir my $processes, '/proc' or die "/proc: $!\n";
for my $pid (grep { /^\d+$/ } readdir $processes) {
    # The name of a process may hold anything, so its parent is found after the last bracket.
    push @{ $children{$1} }, $pid if read_file("/proc/$pid/stat") =~ /.*\) \S (\d+)/s;
}

sub report {
    my ($bytes, @tree) = (0, $_[0]);
    while (my $pid = shift @tree) {
        $bytes += $1 if read_file("/proc/$pid/io") =~ /^write_bytes: (\d+)/m;
        push @tree, @{ delete $children{$pid} // [] };
    }
    print "$_[0] $bytes\n";
}

for my $box (@boxes) {
    if ($> == 0) {
        report $box;
        next;
    }
    my $child = fork // die "fork: $!\n";
    if (!$child) {
        open my $namespace, '<', "/proc/$box/ns/user" or exit;
        syscall $SYS_setns, fileno $namespace, $CLONE_NEWUSER;
        report $box;
        exit;
    }
    waitpid $child, 0;
}
