# Merges overlay layers into one that gives the same view over any base. Files are linked, so no data is copied.
# The layers came from a workload, so no link is ever followed.
#
#   perl flatten.pl LGETXATTR_SYSCALL LSETXATTR_SYSCALL LLISTXATTR_SYSCALL XATTR_PREFIX TARGET LAYER...   (topmost first)

use strict;
no warnings 'recursion';

my ($SYS_get, $SYS_set, $SYS_list) = map { $_ + 0 } splice @ARGV, 0, 3;
my ($prefix, $target, @layers) = @ARGV;
my $buffer = "\0" x 65536;

sub get_attribute {
    my ($path, $name) = @_;
    my $length = syscall $SYS_get, $path, $name, $buffer, length $buffer;
    return $length < 0 ? undef : substr $buffer, 0, $length;
}

sub set_attribute {
    my ($path, $name, $value) = @_;
    syscall($SYS_set, $path, $name, $value, length $value, 0) == 0 or die "$name of $path: $!\n";
}

# What a layer has at a path: 'folder', 'other' or nothing. Also the path under which the layers below hold that
# folder's older contents, which differs once a folder has been renamed; nothing, if they are hidden.
sub look {
    my ($layer, $path) = @_;
    my ($here, $below, $kind) = ($layer, '', -d $layer ? 'folder' : undef);
    for my $name (grep { length } split m{/}, $path) {
        die "a renamed folder leads out of its layer\n" if $name eq '..';
        $below .= "/$name" if defined $below;
        next unless $kind;
        $here .= "/$name";
        if (!lstat $here) {
            die "$here: $!\n" unless $! == 2;
            undef $kind;
            next;
        }
        return ('other', undef) unless -d _;
        my $redirect = $prefix eq 'trusted' ? get_attribute($here, 'trusted.overlay.redirect') : undef;
        if ((get_attribute($here, "$prefix.overlay.opaque") // '') eq 'y') { undef $below }
        elsif (defined $redirect && $redirect =~ m{^/}) { $below = $redirect }
        elsif (defined $redirect && defined $below) { $below =~ s{[^/]*\z}{$redirect} }
    }
    return ($kind, $below);
}

sub copy_attributes {
    my ($from, $to) = @_;
    my ($mode, $uid, $gid, $accessed, $modified) = (lstat $from)[2, 4, 5, 8, 9];
    chown $uid, $gid, $to and chmod $mode & 07777, $to and utime $accessed, $modified, $to or die "$to: $!\n";
    my $length = syscall $SYS_list, $from, $buffer, length $buffer;
    for my $name (grep { !/^\Q$prefix\E\.overlay\./ } split /\0/, substr $buffer, 0, $length < 0 ? 0 : $length) {
        set_attribute $to, $name, get_attribute($from, $name);
    }
}

# $implied is where the base would be asked for this folder, if the folder said nothing about it.
sub merge {
    my ($path, $implied) = @_;
    my ($below, @folders) = ($path);
    for my $layer (@layers) {
        my ($kind, $next) = look $layer, $below;
        push @folders, "$layer$below" if ($kind // '') eq 'folder';
        last unless defined($below = $next);
    }
    return unless @folders;

    my $merged = "$target$path";
    mkdir $merged or die "$merged: $!\n";
    my $has_whiteouts;
    my %seen = ('.' => 1, '..' => 1);
    for my $folder (@folders) {
        opendir my $entries, $folder or die "$folder: $!\n";
        for my $name (grep { !$seen{$_}++ } readdir $entries) {
            my $device = (lstat "$folder/$name")[6];
            if (-d _) { merge("$path/$name", defined $below ? "$below/$name" : undef) }
            else {
                $has_whiteouts = 1 if -c _ && !$device;
                link "$folder/$name", "$merged/$name" or die "$merged/$name: $!\n";
            }
        }
    }
    copy_attributes $folders[0], $merged;
    # Without this mark, a folder that no other layer has would list its whiteouts.
    set_attribute $merged, "$prefix.overlay.origin", '' if $has_whiteouts;
    if (!defined $below) { set_attribute $merged, "$prefix.overlay.opaque", 'y' }
    elsif (!defined $implied || $below ne $implied) { set_attribute $merged, "$prefix.overlay.redirect", $below }
}

merge '', '';
