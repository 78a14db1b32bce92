#!/bin/sh
# Runs /opt/lab/command and switches the guest off, as process 1 or as a service of systemd.
export PATH=/opt/lab:/usr/sbin:/usr/bin:/sbin:/bin

if [ $$ = 1 ]; then
    mount -t proc proc /proc
    mount -t sysfs sys /sys
    mount -t securityfs security /sys/kernel/security
    mount -t tmpfs -o mode=755 run /run
    mkdir /dev/pts /dev/shm
    mount -t devpts pts /dev/pts
    mount -t tmpfs shm /dev/shm
    # A small kernel has 4,096, and the oracle would take a thread for an earlier process.
    echo 32768 >/proc/sys/kernel/pid_max
    ln -s /proc/self/fd /dev/fd
    ln -s fd/0 /dev/stdin
    ln -s fd/1 /dev/stdout
    ln -s fd/2 /dev/stderr
    if [ "$cgroup" = v2 ]; then
        mount -t cgroup2 -o "${cgroup_options:-rw}" cgroup /sys/fs/cgroup
        echo +cpuset +cpu +memory +pids >/sys/fs/cgroup/cgroup.subtree_control
    else
        mount -t tmpfs -o mode=755 cgroup /sys/fs/cgroup
        for controller in memory freezer cpuset cpuacct devices; do
            mkdir /sys/fs/cgroup/$controller
            mount -t cgroup -o $controller cgroup /sys/fs/cgroup/$controller
        done
        # As systemd would have. Before Linux 5.11 a limit does not otherwise bind the children.
        echo 1 >/sys/fs/cgroup/memory/memory.use_hierarchy
    fi
else
    echo 'ALL ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/lab
fi
if [ -b /dev/vdd ]; then
    mkswap /dev/vdd && swapon /dev/vdd
fi

# The default since Linux 5.16.
ulimit -l 8192
touch /etc/hosts
mkdir -p /var/log/lab
{
    sh /opt/lab/command </dev/null 2>&1
    echo "guest exits $?"
} | cat >"/dev/$(sed 's/.*output=\([^ ]*\).*/\1/' /proc/cmdline)"

tar -cf /dev/vdc -C /var/log/lab .
sync /dev/vdc
busybox reboot -nf
