#!/usr/bin/env bash
# `why` quotes the kubelet when an attached volume does not mount.
source "$INSIDE/steps/all.sh"

readonly ERROR="the superblock is bad"

inject_fault stage corrupt "$ERROR"
create_volume corrupt
create_pod corrupt corrupt node-2
await_cause pod/corrupt MountFailed "$ERROR"
expect node-2 published_to corrupt

clear_fault stage corrupt
await_running corrupt
await_healthy pod/corrupt
remove_workloads
