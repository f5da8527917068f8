# Mounts the pins of a shared folder (see `Pin` in ../driver.ts), as a box starts or inside one that runs.
#
#   perl pins.pl SETNS_SYSCALL BOX_PID SOURCE FOLDER VIEW [KIND PATH]...
#
# FOLDER and VIEW are two mounts of the host's folder SOURCE, and VIEW is read-only. BOX_PID is 0 at a start.
# Linux refuses to rename or remove what is a mount point anywhere in the namespace. So a `fixed` path is mounted on
# itself in VIEW alone, and FOLDER stays one mount, within which files can still be renamed and linked.

use strict;
use Errno qw(EPERM EXDEV);
use Fcntl 'O_NOFOLLOW';

my ($SYS_setns, $box, $source, @roots) = splice @ARGV, 0, 5;
my ($SYS_open_tree, $SYS_move_mount, $SYS_openat2, $SYS_mount_setattr) = (428, 429, 437, 442);
my ($O_PATH, $RESOLVE_NO_XDEV, $RESOLVE_NO_SYMLINKS) = (0x200000, 0x1, 0x4);
my ($AT_FDCWD, $AT_EMPTY_PATH, $AT_RECURSIVE) = (-100, 0x1000, 0x8000);
my ($OPEN_TREE_CLONE, $MOVE_MOUNT_EMPTY_PATHS, $MOUNT_ATTR_RDONLY) = (1, 0x44, 1);

sub call {
    my ($what, $number, @arguments) = @_;
    my $result = syscall $number, @arguments;
    die "$what: $!\n" if $result < 0;
    return $result;
}

# A handle closes its descriptor when it goes out of scope.
sub handle_of {
    open my $handle, '<&=', $_[0] or die "descriptor $_[0]: $!\n";
    return $handle;
}

# Follows no link. One at the end of the path is itself opened.
sub open_path {
    my ($from, $path, $resolve) = @_;
    my $how = pack 'Q3', $O_PATH | O_NOFOLLOW, 0, $RESOLVE_NO_SYMLINKS | ($resolve // 0);
    my $fd = syscall $SYS_openat2, $from ? fileno $from : $AT_FDCWD, "$path", $how, length $how;
    die "pin $path: $!\n" if $fd < 0 && $! != EXDEV;
    return $fd < 0 ? undef : handle_of $fd;
}

sub is_mount_point {
    my ($root, $path) = @_;
    my ($parent, $name) = "./$path" =~ m{(.*)/(.*)}s;
    return !open_path open_path($root, $parent), $name, $RESOLVE_NO_XDEV;
}

sub mount_over {
    my ($root, $path, $content, $attributes) = @_;
    return if $box && is_mount_point $root, $path;
    my $whole = $AT_EMPTY_PATH | $AT_RECURSIVE;
    my $from = open_path $root, $content;
    my $onto = open_path $root, $path;
    my $tree = handle_of call "clone $path", $SYS_open_tree, fileno $from, '', $OPEN_TREE_CLONE | $whole;
    my $change = pack 'Q4', $attributes, $MOUNT_ATTR_RDONLY & ~$attributes, 0, 0;
    my $result = syscall $SYS_mount_setattr, fileno $tree, my $none = '', $whole, $change, length $change;
    # In a box that runs, a read-only folder of its start is locked, so a new cover within that stays read-only.
    die "set up $path: $!\n" if $result < 0 && ($attributes || $! != EPERM);
    call "attach $path", $SYS_move_mount, fileno $tree, '', fileno $onto, '', $MOVE_MOUNT_EMPTY_PATHS;
}

sub identity_of { join ':', (stat $_[0])[0, 1] }

my $expected = identity_of $source;
if ($box) {
    my @namespaces = map { open my $file, '<', "/proc/$box/ns/$_" or die "$_ namespace: $!\n"; $file } 'user', 'mnt';
    call 'enter the box', $SYS_setns + 0, fileno $_, 0 for @namespaces;
}
my ($folder, $view) = map { open_path undef, $_ } @roots;
# The box's root can move the folders above these mounts, and put others in their place.
die "$source is no longer where the box had it\n" if grep { identity_of($_) ne $expected } $folder, $view;

while (my ($kind, $path) = splice @ARGV, 0, 2) {
    mount_over $view, $path, $path, $MOUNT_ATTR_RDONLY if $kind eq 'fixed';
    mount_over $folder, $path, $path, $MOUNT_ATTR_RDONLY if $kind eq 'read_only';
    mount_over $folder, $path, "$path/box", 0 if $kind eq 'covered';
}
