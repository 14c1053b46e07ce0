#!/usr/bin/env bash
# The environment of every contained command.
export INSIDE=/mnt/host/inside
export PATH=$INSIDE/bin:/mnt/host/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export HOME=/mnt/home LANG=C.UTF-8
export KUBECONFIG=/mnt/cluster/admin.kubeconfig
# These need nothing of the kernel that a user namespace may lack.
export STORAGE_DRIVER=vfs BUILDAH_ISOLATION=chroot
