import { readIfPresent } from '../../../api/home.js';
import { BOX_ETC, DEFAULT_USER } from '../../../protocol/paths.js';

/** What programs in /usr need of the host's /etc. These hold no accounts, addresses or credentials. */
export const COPIED_FROM_ETC =
  /^(alternatives|ld\.so\.(cache|conf|conf\.d)|os-release|lsb-release|debian_version|services|protocols|mime\.types|magic|terminfo|fonts|inputrc|login\.defs|perl|python3.*|java-\d+-openjdk|groff|manpath\.config|ssl\/(certs|openssl\.cnf)|dpkg\/origins|apt\/trusted\.gpg\.d)$/;

const lines = (...text: string[]): string => `${text.join('\n')}\n`;

const SHELL_START = lines('[ -n "$PS1" ] || return 0', String.raw`PS1='\u@\h:\w\$ '`, "alias ls='ls --color=auto'");

/** The rest of /etc, which is not taken from the host. */
export function generatedEtc(): Record<string, string> {
  const { name, uid, gid, home } = DEFAULT_USER;
  // Debian's fixed system accounts, which packages expect.
  const base = (file: string, fallback: string) =>
    (readIfPresent(`/usr/share/base-passwd/${file}.master`) ?? fallback).replace(/:\*:/g, ':x:').trim();
  const passwd = lines(base('passwd', 'root:x:0:0:root:/root:/bin/bash'), `${name}:x:${uid}:${gid}::${home}:/bin/bash`);

  return {
    passwd,
    group: lines(base('group', 'root:x:0:'), `${name}:x:${gid}:`),
    shadow: passwd.replace(/:.*/g, ':*:20000:0:99999:7:::'),
    ...BOX_ETC,
    // Without a name, git refuses to commit. Any that the user sets comes first.
    gitconfig: lines('[user]', `name = ${name}`, `email = ${name}@sandpen.invalid`),
    'nsswitch.conf': lines('passwd: files', 'group: files', 'shadow: files', 'hosts: files dns'),
    shells: lines('/bin/sh', '/bin/bash'),
    // It leaves PATH alone, so a login shell keeps the box's variables.
    profile: lines('for file in /etc/profile.d/*.sh; do [ ! -r "$file" ] || . "$file"; done', 'unset file'),
    'skel/.bashrc': SHELL_START,
    'skel/.profile': lines('[ -z "$BASH_VERSION" ] || . ~/.bashrc'),
    'pam.d/other': lines(...['auth', 'account', 'password', 'session'].map((kind) => `${kind} required pam_permit.so`)),
    sudoers: lines(
      'Defaults !env_reset, always_set_home, !use_pty, !fqdn, !syslog, !pam_session, !pam_setcred, !pam_acct_mgmt',
      'root ALL=(ALL:ALL) NOPASSWD: ALL',
      `${name} ALL=(ALL:ALL) NOPASSWD: ALL`,
      '@includedir /etc/sudoers.d',
    ),
  };
}
