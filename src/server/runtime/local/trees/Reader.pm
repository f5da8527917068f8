# Describes a tree to a Writer, or to anything with a Writer's methods. The tree may be changing: what vanishes is
# skipped, and what cannot be read is noted in `faults`. Devices are left out, since no box can make one.

package Reader;

use strict;
use Errno qw(EINVAL ELOOP ENOENT ENOTDIR ENXIO);
use Fcntl qw(:mode O_NOCTTY O_NOFOLLOW O_NONBLOCK O_RDONLY SEEK_SET);
use Inode;

my ($SEEK_DATA, $SEEK_HOLE, $CHUNK) = (3, 4, 1 << 20);
my %MEANS_REPLACED = map { $_ => 1 } ELOOP, ENOENT, ENOTDIR, ENXIO;

sub new {
    my ($class, $cursor, $writer) = @_;
    return bless { cursor => $cursor, writer => $writer, linked => {}, faults => [] }, $class;
}

sub note_fault {
    my ($self, $name) = @_;
    push @{ $self->{faults} }, $self->{cursor}->describe($name) . ": $!";
    return;
}

sub pass_over {
    my ($self, $name) = @_;
    return $MEANS_REPLACED{ $! + 0 } ? undef : $self->note_fault($name);
}

sub read_entry {
    my ($self, $name) = @_;
    my $writer = $self->{writer};
    my $path = $self->{cursor}->path($name);
    my $status = Inode::status($path) // return $self->pass_over($name);
    my $file;
    if (S_ISREG $status->{mode}) {
        sysopen $file, $path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY or return $self->pass_over($name);
        $status = Inode::status($file) // return $self->pass_over($name);
    }
    my $mode = $status->{mode};
    return if S_ISBLK($mode) || S_ISCHR($mode) && $status->{device};
    my $metadata = Inode::metadata($path, $status) // return $self->pass_over($name);
    return $self->read_folder($name, $metadata) if S_ISDIR $mode;

    # The time is part of the key because a new file may get the inode of one that was deleted meanwhile.
    my $key = $status->{links} > 1 && join '', @$status{qw(filesystem inode modified)};
    return $writer->hard_link($name, $key) if $key && $self->{linked}{$key};

    if (S_ISREG $mode) {
        $writer->open_file($name);
        my $size = $writer->clone($file) ? $status->{size} : $self->read_content($name, $file, $status->{size});
        $writer->close_file($name, $size, $metadata);
    }
    elsif (S_ISLNK $mode) {
        my $target = readlink($path) // return $! == EINVAL ? undef : $self->pass_over($name);
        $writer->symbolic_link($name, $target, $metadata);
    }
    else { $writer->special($name, $metadata) }
    return unless $key;
    $self->{linked}{$key} = 1;
    $writer->remember($name, $key);
}

sub read_folder {
    my ($self, $name, $metadata) = @_;
    my $cursor = $self->{cursor};
    $cursor->down($name) or return $self->pass_over($name);
    $self->{writer}->open_folder($name);
    $self->read_entry($_) for @{ $cursor->names // $self->pass_over('') // [] };
    $self->{writer}->close_folder($metadata);
    $cursor->up;
}

# Skips holes, and stops at the size that the file had, so one that keeps growing has an end. Returns the size read.
sub read_content {
    my ($self, $name, $file, $size) = @_;
    for (my $at = 0; $at < $size;) {
        $at = sysseek $file, $at, $SEEK_DATA;
        my $end = $at && sysseek $file, $at, $SEEK_HOLE;
        if (!$end) {
            $self->note_fault($name) unless $! == ENXIO;
            last;
        }
        sysseek $file, $at, SEEK_SET;
        $end = $size if $end > $size;
        while ($at < $end) {
            my $count = sysread $file, my $bytes, $end - $at < $CHUNK ? $end - $at : $CHUNK;
            $self->note_fault($name) unless defined $count;
            return $at + 0 unless $count;
            $self->{writer}->content($name, $at + 0, $bytes);
            $at += $count;
        }
    }
    return $size;
}

# Dies if anything was left unread.
sub finish {
    my @faults = @{ $_[0]{faults} } or return;
    die 'Could not read ', $faults[0], @faults > 1 ? " (and $#faults more)" : '', "\n";
}

1;
