# One open folder, which moves through a tree a name at a time and follows no link. So a tree may be of any depth, and
# a box that changes it meanwhile cannot lead the cursor out of it.
#
# A position is { parent, name, depth }.

package Cursor;

use strict;
use Fcntl qw(O_DIRECTORY O_NOFOLLOW);

my $O_PATH = 0x200000;

sub open_folder {
    sysopen my $folder, $_[0], $O_PATH | O_DIRECTORY | O_NOFOLLOW or return;
    return $folder;
}

sub identity { return join ':', (stat $_[0])[0, 1] }

# No part of the path may be a link.
sub new {
    my ($class, $path) = @_;
    my $folder = open_folder '/';
    for my $name (grep { length } split m{/}, $path) {
        $folder = open_folder('/proc/self/fd/' . fileno($folder) . "/$name") // die "$path: $!\n";
    }
    my $top = { name => $path, depth => 0, identity => identity $folder };
    return bless { top => $top, top_folder => $folder, position => $top, folder => $folder }, $class;
}

# A short path to an entry of the current folder. If that folder has gone, nothing is found at the path.
sub path {
    my ($self, $name) = @_;
    return '/proc/self/fd/' . ($self->{folder} ? fileno $self->{folder} : 'gone') . "/$name";
}

# The end of an entry's whole path, for messages.
sub describe {
    my ($self, $path) = @_;
    for (my $at = $self->{position}; $at && length $path < 150; $at = $at->{parent}) { $path = "$at->{name}/$path" }
    return substr($path, -200) =~ s/[\x00-\x1f\x7f]/?/gr;
}

# Undefined on failure, with $! set.
sub names {
    my ($self) = @_;
    opendir my $entries, $self->path('.') or return;
    return [sort grep { $_ ne '.' && $_ ne '..' } readdir $entries];
}

# Returns the new position. Undefined on failure, with $! set.
sub down {
    my ($self, $name) = @_;
    $self->{folder} = open_folder($self->path($name)) // return;
    my $parent = $self->{position};
    return $self->{position} =
      { parent => $parent, name => $name, depth => $parent->{depth} + 1, identity => identity $self->{folder} };
}

sub up {
    my ($self) = @_;
    my $parent = $self->{position} = $self->{position}{parent};
    $self->{folder} = open_folder $self->path('..');
    return if $self->{folder} && identity($self->{folder}) eq $parent->{identity};

    # The folder was moved or removed while the cursor was in it, so its old parent is looked up from the top.
    my @names;
    for (my $at = $parent; $at->{parent}; $at = $at->{parent}) { push @names, $at->{name} }
    $self->{folder} = $self->{top_folder};
    $self->{folder} = open_folder $self->path($_) for reverse @names;
}

# To a position that any cursor on this tree has had. The tree must not be changing.
sub go {
    my ($self, $goal) = @_;
    my @way;
    until ($self->{position}{identity} eq $goal->{identity}) {
        if ($self->{position}{depth} > $goal->{depth}) { $self->up }
        else { push @way, $goal; $goal = $goal->{parent} }
    }
    for my $position (reverse @way) {
        $self->{folder} = open_folder($self->path($position->{name})) // die $self->describe($position->{name}), ": $!\n";
        $self->{position} = $position;
    }
    return $self;
}

1;
