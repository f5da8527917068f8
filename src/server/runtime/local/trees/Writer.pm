# Makes one new entry, with all that is in it, as a Reader describes it. It replaces nothing.
#
#   name          what the entry is called, whatever the Reader called it
#   keep_free     it fails as on a full disk rather than leave fewer bytes free
#   unprivileged  files lose their setuid bits, setgid bits and capabilities

package Writer;

use strict;
use Fcntl qw(O_CREAT O_EXCL O_WRONLY SEEK_SET S_IFMT);
use Cursor;
use Inode;

my ($FICLONE, $INODES_KEPT_FREE) = (0x40049409, 256);

sub new {
    my ($class, $folder, %options) = @_;
    return bless { %options, cursor => Cursor->new($folder), link_cursor => Cursor->new($folder) }, $class;
}

sub fail {
    my ($self, $name) = @_;
    die $self->{cursor}->describe($name), ": $!\n";
}

sub require_room {
    my ($self, $coming) = @_;
    return unless $self->{keep_free};
    my ($bytes, $inodes) = Inode::free_space($self->{cursor}{folder});
    return if $bytes - $coming >= $self->{keep_free} && ($inodes // $INODES_KEPT_FREE) >= $INODES_KEPT_FREE;
    die "No space left on the disk, but for its reserve\n";
}

sub own_name {
    my ($self, $name) = @_;
    die "an entry has a name that no file can have\n" if $name =~ m{^\.{0,2}\z|[/\0]};
    return $self->{cursor}{position}{depth} ? $name : $self->{name};
}

sub path_for {
    my ($self, $name) = @_;
    $self->require_room(0);
    return $self->{cursor}->path($self->own_name($name));
}

# It stays closed to others until it is full.
sub open_folder {
    my ($self, $name) = @_;
    mkdir $self->path_for($name), 0700 and $self->{cursor}->down($self->own_name($name)) or $self->fail($name);
}

sub close_folder {
    my ($self, $metadata) = @_;
    die "a folder ends that never began\n" unless $self->{cursor}{position}{depth};
    Inode::apply($self->{cursor}->path('.'), $metadata) or $self->fail('');
    $self->{cursor}->up;
}

sub open_file {
    my ($self, $name) = @_;
    sysopen $self->{file}, $self->path_for($name), O_WRONLY | O_CREAT | O_EXCL, 0600 or $self->fail($name);
}

# Returns whether the open file now shares the source's blocks, as XFS and btrfs allow.
sub clone {
    my ($self, $source) = @_;
    return ioctl $self->{file}, $FICLONE, fileno $source;
}

sub content {
    my ($self, $name, $offset, $bytes) = @_;
    $self->require_room(length $bytes);
    sysseek $self->{file}, $offset, SEEK_SET or $self->fail($name);
    for (my $at = 0; $at < length $bytes;) {
        $at += syswrite($self->{file}, $bytes, length $bytes, $at) // $self->fail($name);
    }
}

sub close_file {
    my ($self, $name, $size, $metadata) = @_;
    my $file = delete $self->{file};
    # ext4 flushes a file that was truncated to nothing, so the call is made only for a hole at the end.
    (stat $file)[7] == $size or truncate $file, $size or $self->fail($name);
    close $file and Inode::apply($self->path_for($name), $metadata, $self->{unprivileged}) or $self->fail($name);
}

sub symbolic_link {
    my ($self, $name, $target, $metadata) = @_;
    my $path = $self->path_for($name);
    symlink $target, $path and Inode::apply($path, $metadata) or $self->fail($name);
}

sub special {
    my ($self, $name, $metadata) = @_;
    my $path = $self->path_for($name);
    Inode::make_special($path, S_IFMT Inode::mode_in($metadata)) and Inode::apply($path, $metadata) or $self->fail($name);
}

# Later entries may be hard links to this one.
sub remember {
    my ($self, $name, $key) = @_;
    $self->{linked}{$key} = [$self->{cursor}{position}, $self->own_name($name)];
}

sub hard_link {
    my ($self, $name, $key) = @_;
    my ($position, $first) = @{ $self->{linked}{$key} // die "a hard link leads to nothing\n" };
    link $self->{link_cursor}->go($position)->path($first), $self->path_for($name) or $self->fail($name);
}

1;
