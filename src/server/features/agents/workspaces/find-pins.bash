# Finds all that decides what the host's git runs in the repos of a shared folder, and prints "KIND PATH\0" for each
# (see `Pin` in runtime/driver.ts). Only what exists can be pinned, so it makes empty stand-ins for the rest.
#
# It runs in a helper box, while the folder's own box is stopped or paused. The agent may have made any of these repos,
# so nothing is written through a link. helper.ts defines `git` and `refuse`.

root=$1
host_home=$2
# Where the box sees the host's files with nothing mounted over them. Empty if the driver cannot pin links.
view=$3
max_pins=$4

declare -A pins seen
configs=()
shopt -s nullglob dotglob
set -o pipefail
export LC_ALL=C
cd /

is_inside() { [[ $1 = "$root"/* ]]; }
exists() { [[ -e $1 || -L $1 ]]; }
is_plain_file() { [[ -f $1 && $(realpath -- "$1") = "$1" ]]; }

is_new() {
  [[ ! ${seen[$1]} ]] || return 1
  seen[$1]=1
}

pin() {
  is_inside "$2" || return 0
  [[ ${pins[$2]} = covered || ($1 = fixed && ${pins[$2]}) ]] || pins[$2]=$1
  ((${#pins[@]} <= max_pins)) ||
    refuse "The git repos in $root have over $max_pins files and folders to protect." 'Move some of the repos out.'
}

# Resolves the path $2 from the folder $1 into `real`, and fixes each folder and link on the way.
follow() {
  local rest name links=0
  case $2 in
    /*) rest=$2/ ;;
    '~/'*) rest=$host_home/${2:2}/ ;;
    *) rest=$1/$2/ ;;
  esac
  real=
  while [[ $rest ]]; do
    name=${rest%%/*}
    rest=${rest#*/}
    [[ $name && $name != . ]] || continue
    if [[ $name = .. ]]; then
      real=${real%/*}
      continue
    fi
    real+=/$name
    pin fixed "$real"
    is_inside "$real" && [[ -L $real ]] || continue
    ((++links <= 40)) || refuse "The link $real leads in a circle." 'Remove it.'
    rest=$(readlink -- "$real")/$rest
    [[ $rest = /* ]] && real= || real=${real%/*}
  done
}

# As `follow`. With `file` or `folder` as $3, an empty one stands in for a missing one.
read_only() {
  follow "$1" "$2"
  is_inside "$real" || return 0
  case $3 in
    folder) exists "$real" || mkdir -p -- "$real" ;;
    file) exists "$real" || { mkdir -p -- "${real%/*}" && : >"$real"; } ;;
  esac
  pin read_only "$real"
}

# The box sees the folder $1/box, which is its own to write, in place of $1.
cover() {
  local folder
  for folder in "$1" "$1/box"; do
    [[ -d $folder && ! -L $folder ]] || { rm -f -- "$folder" && mkdir -- "$folder"; }
  done
  pin covered "$1"
}

guard_hooks() {
  local hook
  read_only "$1" "$2" folder
  [[ $real != "$root" ]] || refuse "$root is a folder of git hooks." 'Set core.hooksPath to a folder of their own.'
  is_inside "$real" || return 0
  local folder=$real
  for hook in "$folder"/*; do
    [[ ! -L $hook ]] || read_only / "$hook" file
  done
  # Husky's hooks, in .husky/_, each run the script of the same name in .husky.
  [[ $folder != */_ ]] || guard_hooks / "${folder%/*}"
  # Husky rewrites .husky/_ at each `npm install`, so the box gets a copy.
  [[ $view && -d $folder/_ && ! -L $folder/_ ]] && is_new "$folder/_" || return 0
  cover "$folder/_"
  for hook in "$folder"/_/*; do
    [[ $hook != */box ]] || continue
    rm -rf -- "$folder/_/box/${hook##*/}"
    cp -a -- "$hook" "$folder/_/box/"
  done
}

# `git config` replaces its file, which would end a mount on it. It follows a link, though, so the file moves to the
# folder sandpen/, and that is pinned. The box sees sandpen/box/ there, which has a copy.
split_config() {
  local folder=$1 name=$2
  local link=$folder/$name hosts=$folder/sandpen/$name
  [[ -f $link ]] || return 0
  rm -rf -- "$link.new"
  if [[ ! -L $link ]]; then
    cp -p --remove-destination -T -- "$link" "$hosts"
    sync -- "$hosts" "$folder/sandpen"
    ln -sT "sandpen/$name" "$link.new"
    mv -T -- "$link.new" "$link"
  fi
  configs+=("$link")
}

settings_of() { git config --file "$1" --null --list 2>/dev/null; }

# Updates the box's copy of the config $1: a key that the host has changed since the last time gets the host's values.
# An include would not do, since a key such as remote.origin.url would then have both the host's value and the box's.
copy_config() {
  local config=$1 name=${1##*/} entry key
  local own=${config%/*}/sandpen/box/$name last=${config%/*}/sandpen/$name.copied
  local -A changed
  # A box that was stopped may have left its lock.
  rm -rf -- "$own.lock"
  if is_plain_file "$last" && is_plain_file "$own" && settings_of "$own" >/dev/null; then
    settings_of "$config" >/dev/null && [[ $(<"$config") != "$(<"$last")" ]] || return 0
    while IFS= read -rd '' entry; do
      changed[${entry%%$'\n'*}]=1
    done < <({ settings_of "$last" | sort -zu; settings_of "$config" | sort -zu; } | sort -z | uniq -zu)
    for key in "${!changed[@]}"; do git config --file "$own" --unset-all -- "$key" || true; done
    while IFS= read -rd '' entry; do
      key=${entry%%$'\n'*}
      # A key with no value means true.
      [[ $entry != "$key" ]] || entry+=$'\ntrue'
      [[ ! ${changed[$key]} ]] || git config --file "$own" --add -- "$key" "${entry#*$'\n'}"
    done < <(settings_of "$config")
  else
    rm -rf -- "$own"
    cp -T -- "$config" "$own"
    # The box sees other owners than the host, and git would rewrite each file, a read-only one too, as changed.
    printf '\n[core]\n\tcheckStat = minimal\n' >>"$own"
  fi
  rm -rf -- "$last"
  cp -T -- "$config" "$last"
}

# With a commondir file, git ignores these two settings unless they are in config.worktree.
keep_work_tree() {
  local key value
  for key in core.bare core.worktree; do
    value=$(git config --file "$1/config" "$key") && [[ $value != false ]] || continue
    git config --file "$1/config.worktree" "$key" "$value"
    git config --file "$1/config" extensions.worktreeConfig true
    git config --file "$1/config" --unset-all "$key"
  done
}

guard_git_folder() {
  local folder=$1 inner
  is_inside "$folder" && [[ -d $folder && (-O $folder || -w $folder) ]] && is_new "$folder" || return 0
  follow / "$folder"
  exists "$folder/config.worktree" || : >"$folder/config.worktree"

  # Git takes its config and hooks from the folder that this file names.
  if ! exists "$folder/commondir"; then
    # A submodule's work tree is found from its .git file.
    if [[ $folder != */.git/*modules/* ]] && is_plain_file "$folder/config" && is_plain_file "$folder/config.worktree"
    then keep_work_tree "$folder"
    fi
    # Git refuses an empty one, so no crash may leave that.
    rm -rf -- "$folder/commondir.new"
    echo ./ >"$folder/commondir.new"
    sync -- "$folder/commondir.new"
    mv -T -- "$folder/commondir.new" "$folder/commondir"
  fi
  read_only "$folder" commondir
  find_common_folder "$folder"
  if [[ $real = "$folder" ]]; then
    exists "$folder/config" || : >"$folder/config"
    guard_hooks "$folder" hooks
  else
    guard_git_folder "$real"
  fi

  if [[ $view ]]; then
    cover "$folder/sandpen"
    split_config "$folder" config
    split_config "$folder" config.worktree
  fi
  read_only "$folder" config
  read_only "$folder" config.worktree

  # `git commit` writes its message here, and would follow a link to a config.
  is_plain_file "$folder/COMMIT_EDITMSG" || { rm -rf -- "$folder/COMMIT_EDITMSG" && : >"$folder/COMMIT_EDITMSG"; }
  pin fixed "$folder/COMMIT_EDITMSG"
  for inner in "$folder"/{modules,worktrees}; do guard_git_folders_in "$inner"; done
}

# A submodule's name may have slashes.
guard_git_folders_in() {
  local folder
  [[ ! -L $1 ]] || return 0
  for folder in "$1"/*; do
    [[ -d $folder && ! -L $folder ]] || continue
    if [[ -f $folder/config || -f $folder/commondir ]]; then is_made_in_box "$folder" || guard_git_folder "$folder"
    else guard_git_folders_in "$folder"
    fi
  done
}

find_common_folder() {
  real=$1
  [[ ! -f $1/commondir ]] || follow "$1" "$(head -c 4096 -- "$1/commondir")"
}

# Sets `real` to the git folder of the work tree $1. Fails if its .git is a file that names none.
find_git_folder() {
  local line
  follow "$1" .git
  [[ -f $real ]] || return 0
  pin read_only "$real"
  line=$(head -c 4096 -- "$real")
  [[ $line = 'gitdir: '* ]] && follow "$1" "${line#gitdir: }"
}

# The box's git writes this setting in each repo that it makes (see pins.ts). The agent cannot add it to a
# protected repo, since it can change neither the config nor the way to it. The subshells discard `follow`'s pins.
is_made_in_box() (
  find_common_folder "$1"
  [[ -f $real/config && $(git config --file "$real/config" --bool sandpen.madeInBox) = true ]]
) 2>/dev/null
is_tree_made_in_box() (find_git_folder "$1" && is_made_in_box "$real") 2>/dev/null

# Guards the files that the config $2 names, for the work tree $1. Each include counts, whatever its condition.
guard_named_files() {
  local top=$1 config=$2 entry value word words
  [[ -f $config ]] && is_new "$top $config" || return 0
  while IFS= read -rd '' entry; do
    value=${entry#*$'\n'}
    [[ $value ]] || continue
    case ${entry%%$'\n'*} in
      include.path | includeif.*.path)
        read_only "${config%/*}" "$value" file
        ! is_inside "$real" || guard_named_files "$top" "$real"
        ;;
      core.hookspath) guard_hooks "$top" "$value" ;;
      core.fsmonitor | core.pager | core.editor | pager.* | diff.external | interactive.difffilter | *.textconv | \
        *.clean | *.smudge | *.process | *.driver | *.program | *command | *.cmd)
        read -ra words <<<"${value//[\"\';|&()=]/ }"
        for word in "$value" "${words[@]}"; do
          [[ $word != '~/'* ]] || word=$host_home/${word:2}
          [[ $word = /* ]] || word=$top/$word
          [[ ! -f $word ]] || read_only / "$word"
        done
        ;;
    esac
  done < <(git config --file "$config" --null --list)
}

# `git status` runs git in each repo that the index names, and the agent can name one of its own there.
# diff.ignoreSubmodules stops that, unless .gitmodules says otherwise. Today's submodules are pinned, and stay in sight.
guard_submodules() {
  local top=$1 common=$2 is_first= entry key stated tree
  local config=$common/config modules=$top/.gitmodules exclude=$common/info/exclude
  if ! exists "$modules" && [[ ! -L $common/info && ! -L $exclude ]]; then
    mkdir -p -- "$common/info"
    grep -qsx /.gitmodules -- "$exclude" || printf '\n/.gitmodules\n' >>"$exclude"
  fi
  read_only "$top" .gitmodules file
  [[ $(git config --file "$config" diff.ignoreSubmodules) =~ ^(dirty|all)$ ]] || is_first=1
  while IFS= read -rd '' entry; do
    key=${entry%%.path$'\n'*}.ignore
    ! git config --file "$config" "$key" >/dev/null || continue
    stated=$(git config --file "$modules" "$key") || true
    tree=$top/${entry#*$'\n'}
    if [[ $is_first && -e $tree/.git ]] && ! is_tree_made_in_box "$tree"
    then git config --file "$config" "$key" "${stated:-none}"
    elif [[ $stated = none || $stated = untracked ]]; then git config --file "$config" "$key" dirty
    fi
  done < <([[ -f $modules ]] && git config --file "$modules" --null --get-regexp '^submodule\..*\.path$')
  [[ ! $is_first ]] || git config --file "$config" --replace-all diff.ignoreSubmodules dirty
}

guard_repo() {
  local top=$1 folder common
  find_git_folder "$top" || return 0
  folder=$real
  if ! is_inside "$folder"; then
    # The config is out of the box's sight, and so out of ours. These are the usual values of core.hooksPath.
    read_only "$top" .husky
    read_only "$top" .githooks
    return 0
  fi
  [[ -e $folder/HEAD || -e $folder/commondir ]] || return 0
  guard_git_folder "$folder"
  find_common_folder "$folder"
  common=$real
  guard_named_files "$top" "$common/config"
  guard_named_files "$top" "$folder/config.worktree"
  # A config that git cannot read stops git, so it runs nothing.
  [[ ${seen[$common]} && -f $common/config ]] && git config --file "$common/config" --list >/dev/null || return 0
  guard_submodules "$top" "$common"
}

while IFS= read -rd '' top; do
  is_tree_made_in_box "$top" || guard_repo "$top"
done < <(find "$root" -mindepth 1 -name .git -printf '%h\0' 2>/dev/null)

for config in "${configs[@]}"; do copy_config "$config"; done

for path in "${!pins[@]}"; do
  exists "$path" && [[ $view || ! -L $path ]] || continue
  printf '%s %s\0' "${pins[$path]}" "${path#"$root"/}"
done
