#!/bin/bash
# Runs a command beside a one-node Slurm of its own. Needs root, and Debian's slurmctld, slurmd,
# slurm-client, munge and iproute2. All of it lives in a new network namespace that has only
# loopback, and in a new process namespace, so nothing outlives the command.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
if [ "${1:-}" != --inside ]; then
  exec unshare --net --pid --fork --kill-child --mount-proc bash "$0" --inside "$@"
fi
shift
ip link set lo up
ip addr add 127.0.0.2/8 dev lo # Slurm's name lookups need an address besides 127.0.0.1

home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
chmod 755 "$home"
mkdir "$home/state" "$home/spool"
host=$(hostname -s)

mungekey --create --keyfile "$home/munge.key"
munged --force --key-file "$home/munge.key" --socket "$home/munge.sock" \
  --pid-file "$home/munged.pid" --log-file "$home/munged.log" --seed-file "$home/munged.seed"

mknod "$home/gpu0" c 1 3 # a stand-in, so that jobs can ask for a GPU
echo "Name=gpu File=$home/gpu0" >"$home/gres.conf"
export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<EOF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$home/munge.sock
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
KillWait=5
GresTypes=gpu
NodeName=$host NodeAddr=127.0.0.1 CPUs=16 RealMemory=16000 Gres=gpu:1
PartitionName=gpu Nodes=ALL Default=YES State=UP
EOF
slurmctld
slurmd
for _ in $(seq 60); do
  [ "$(sinfo --noheader --format=%T 2>/dev/null)" = idle ] && break
  sleep 0.5
done
EINET_TEST_SLURM=1 "$@"
