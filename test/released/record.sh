#!/bin/sh
# A box with a secret has a copy of the host's CAs on its disk, a company's own among them. So the recording runs in a
# mount namespace with an empty bundle. With no bundle at all, Sandpen's setup would install the package again.
exec unshare --mount sh -ec '
  mount -t tmpfs none /etc/ssl/certs
  touch /etc/ssl/certs/ca-certificates.crt
  npx vitest run --project record'
