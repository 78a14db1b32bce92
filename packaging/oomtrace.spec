# Packs the tree that `cargo xtask dist` lays out, as it is.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none

Name: oomtrace
Version: %{oomtrace_version}
Release: %{oomtrace_release}
Summary: Explains out-of-memory kills in Slurm jobs
License: MIT OR Apache-2.0

%description
Traces a compute node with eBPF, and tells a job's owner which process died,
whose limit was full, who held the memory, and what to ask for next time.

%install
cp -a "%{oomtrace_tree}/." "%{buildroot}"

%post
if [ "$1" = 1 ]; then
    systemctl --quiet enable oomtrace.service || true
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    if [ "$1" = 1 ]; then action=start; else action=try-restart; fi
    systemctl $action oomtrace.service ||
        echo "oomtrace did not start; 'oomtrace doctor' says why." >&2
fi

%preun
if [ "$1" = 0 ]; then
    systemctl --quiet disable oomtrace.service || true
    [ ! -d /run/systemd/system ] || systemctl stop oomtrace.service || true
fi

%postun
[ ! -d /run/systemd/system ] || systemctl daemon-reload || true

%files
%config(noreplace) /etc/default/oomtrace
/usr/bin/oomtrace
/usr/lib/systemd/system/oomtrace.service
/usr/libexec/oomtrace
/usr/share/bash-completion/completions/oomtrace
/usr/share/fish/vendor_completions.d/oomtrace.fish
/usr/share/oomtrace
/usr/share/zsh/site-functions/_oomtrace
%doc /usr/share/doc/oomtrace
%doc /usr/share/man/man1/oomtrace*
