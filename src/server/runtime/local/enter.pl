# Runs a list of steps, some of which Node cannot take: a process with threads may not enter a user namespace, and
# Debian's mount(8) cannot make an idmapped mount. perl-base is on every Debian and Ubuntu, and starts in 2 ms.
#
#   perl enter.pl UNSHARE_SYSCALL MOUNT_SYSCALL SETFSUID_SYSCALL [STEP ARGUMENT_COUNT ARGUMENT...]...

use strict;

my ($SYS_unshare, $SYS_mount, $SYS_setfsuid) = map { $_ + 0 } splice @ARGV, 0, 3;
my ($SYS_open_tree, $SYS_move_mount, $SYS_openat2, $SYS_mount_setattr) = (428, 429, 437, 442);
my ($O_PATH, $RESOLVE_NO_SYMLINKS, $MOUNT_ATTR_NOSUID, $MOUNT_ATTR_NODEV) = (0x200000, 0x4, 0x2, 0x4);
my ($CLONE_NEWNS, $CLONE_NEWUSER) = (0x20000, 0x10000000);
my ($AT_FDCWD, $AT_EMPTY_PATH, $AT_RECURSIVE) = (-100, 0x1000, 0x8000);
my ($MS_NODEV, $MS_REC, $MS_PRIVATE) = (0x4, 0x4000, 0x40000);
my ($OPEN_TREE_CLONE, $O_CLOEXEC, $MOVE_MOUNT_F_EMPTY_PATH) = (1, 0x80000, 4);
my ($MOUNT_ATTR_RDONLY, $MOUNT_ATTR_IDMAP, $LOCK_EX) = (1, 0x100000, 2);

sub call {
    my ($what, $number, @arguments) = @_;
    my $result = syscall $number, @arguments;
    die "$what: $!\n" if $result < 0;
    return $result;
}

sub run {
    system { $_[0] } @_;
    die $? == -1 ? "$_[0]: $!\n" : "$_[0] failed\n" if $?;
}

sub bind_tree {
    my ($source, $target, $recursive, $attributes, $namespace) = @_;
    my $tree = call "clone $source", $SYS_open_tree, $AT_FDCWD, $source, $OPEN_TREE_CLONE | $O_CLOEXEC | $recursive;
    my $change = pack 'Q4', $attributes, 0, 0, $namespace;
    call "set up $source", $SYS_mount_setattr, $tree, '', $AT_EMPTY_PATH | $recursive, $change, length $change;
    call "attach $target", $SYS_move_mount, $tree, '', $AT_FDCWD, $target, $MOVE_MOUNT_F_EMPTY_PATH;
}

# A namespace needs a process in it while its map is written.
sub open_user_namespace {
    my %maps = (uid_map => $_[0], gid_map => $_[-1]);
    pipe my $entered, my $entering;
    pipe my $released, my $releasing;
    my $child = fork // die "fork: $!\n";
    if (!$child) {
        close $releasing;
        call 'create a user namespace', $SYS_unshare, $CLONE_NEWUSER;
        close $entering;
        exit 0 + <$released>;
    }
    close $entering;
    <$entered>;
    for my $name ('uid_map', 'gid_map') {
        open my $file, '>', "/proc/$child/$name" or die "$name: $!\n";
        syswrite $file, $maps{$name} or die "$name: $!\n";
    }
    open my $namespace, '<', "/proc/$child/ns/user" or die "user namespace: $!\n";
    close $releasing;
    waitpid $child, 0;
    return $namespace;
}

my $lock;
my %steps = (
    # Only a process that stayed outside the new namespace may have its ids mapped.
    become_root => sub {
        my ($uid_map, $gid_map) = @_;
        my $parent = $$;
        pipe my $entered, my $entering;
        my $mapper = fork // die "fork: $!\n";
        if (!$mapper) {
            close $entering;
            exit 1 unless <$entered>;
            run 'newuidmap', $parent, split ' ', $uid_map;
            run 'newgidmap', $parent, split ' ', $gid_map;
            exit 0;
        }
        call 'create a user namespace', $SYS_unshare, $CLONE_NEWUSER;
        syswrite $entering, "\n";
        waitpid $mapper, 0;
        die "the ids could not be mapped\n" if $?;
    },
    # Held until this process exits, which may be after the server that started it has died.
    lock => sub {
        open $lock, '<', $_[0] or die "$_[0]: $!\n";
        flock $lock, $LOCK_EX or die "lock $_[0]: $!\n";
    },
    private_mounts => sub {
        call 'create a mount namespace', $SYS_unshare, $CLONE_NEWNS;
        call 'make mounts private', $SYS_mount, 0, '/', 0, $MS_REC | $MS_PRIVATE, 0;
    },
    folder => sub {
        my ($path, $owner) = @_;
        return if -d $path;
        mkdir $path, 0755 or die "mkdir $path: $!\n";
        chown $owner, $owner, $path or die "chown $path: $!\n" if defined $owner;
    },
    rename => sub { rename $_[0], $_[1] or die "rename $_[0]: $!\n" },
    mount => sub {
        my ($type, $target, $options) = @_;
        call "mount $type", $SYS_mount, $type, $target, $type, $MS_NODEV, $options;
    },
    # An overlay reads its layers with the rights of whoever mounted it. setfsuid drops root's power over files, and
    # keeps the right to mount. A child does it, since the groups cannot be taken back.
    overlay_as => sub {
        my ($id, $target, $options) = @_;
        my $child = fork // die "fork: $!\n";
        if (!$child) {
            $) = "$id $id";
            syscall $SYS_setfsuid, $id + 0;
            die "the id $id could not be taken\n" if $) ne "$id $id" || syscall($SYS_setfsuid, -1) != $id;
            call 'mount overlay', $SYS_mount, 'overlay', $target, 'overlay', $MS_NODEV, $options;
            exit 0;
        }
        waitpid $child, 0;
        die "$target could not be mounted\n" if $?;
    },
    bind           => sub { bind_tree @_, $AT_RECURSIVE, 0, 0 },
    bind_read_only => sub { bind_tree @_, $AT_RECURSIVE, $MOUNT_ATTR_RDONLY, 0 },
    bind_idmapped  => sub {
        my ($source, $target, $map) = @_;
        my $namespace = open_user_namespace $map;
        bind_tree $source, $target, 0, $MOUNT_ATTR_RDONLY | $MOUNT_ATTR_IDMAP, fileno $namespace;
    },
    # A box may have put a link on the way, so the folder is opened with none followed, and bound by its descriptor.
    share => sub {
        my ($source, $target, $read_only, @maps) = @_;
        my $how = pack 'Q3', $O_PATH | $O_CLOEXEC, 0, $RESOLVE_NO_SYMLINKS;
        my $folder = call "share $source", $SYS_openat2, $AT_FDCWD, $source, $how, length $how;
        my $attributes = $MOUNT_ATTR_NOSUID | $MOUNT_ATTR_NODEV | ($read_only ? $MOUNT_ATTR_RDONLY : 0);
        return bind_tree "/proc/self/fd/$folder", $target, $AT_RECURSIVE, $attributes, 0 unless @maps;
        my $namespace = open_user_namespace @maps;
        bind_tree "/proc/self/fd/$folder", $target, 0, $attributes | $MOUNT_ATTR_IDMAP, fileno $namespace;
    },
    run => \&run,
);

while (my ($step, $count) = splice @ARGV, 0, 2) {
    $steps{$step}->(splice @ARGV, 0, $count);
}
