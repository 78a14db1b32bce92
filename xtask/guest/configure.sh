#!/bin/sh
# The first boot of a guest whose packages were only unpacked.
set -eu
export DEBIAN_FRONTEND=noninteractive

printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
# The scripts of other packages take these for granted.
dpkg --install --force-depends /debs/base-passwd_* /debs/base-files_* /debs/mawk_*
dpkg --unpack --force-depends --force-unsafe-io /debs/*
dpkg --configure --pending --force-depends
rm -r /debs
sync
