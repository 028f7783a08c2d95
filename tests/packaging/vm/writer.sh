# shellcheck shell=bash
# A pod that mounts the claim `data`, writes 16 MiB of random bytes, and then keeps writing.

start_writer() {
  quietly kubectl create -f - <<END
apiVersion: v1
kind: Pod
metadata: {name: writer}
spec:
  nodeName: $NODE
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
  containers:
    - name: writer
      image: localhost/busybox:test
      volumeMounts: [{name: data, mountPath: /data}]
      command: [busybox, sh, -ec]
      args:
        - |
          busybox dd if=/dev/urandom of=/data/random bs=1M count=16 conv=fsync
          busybox sha256sum </data/random
          for line in \$(busybox seq 100000); do
            echo \$line | busybox dd of=/data/lines oflag=append conv=notrunc,fsync status=none
            busybox sleep 1
          done
END
  eventually mentions '[0-9a-f]{64}' kubectl logs writer
  written_checksum=$(kubectl logs writer | grep -Eo '[0-9a-f]{64}')
}

in_writer() { kubectl exec writer -- busybox sh -ec "$1"; }

mounted_mebibytes() { in_writer 'busybox df -Pm /data' | awk 'NR == 2 {print $2}'; }

has_written_more_than() { (($(in_writer 'busybox wc -l </data/lines') > $1)); }

data_is_intact() {
  # A direct read comes from Ceph, not from the node's cache.
  mentions "$written_checksum" in_writer 'busybox dd if=/data/random bs=1M iflag=direct | busybox sha256sum'
  local lines
  lines=$(in_writer 'busybox cat /data/lines')
  prints "$lines" seq "$(wc -l <<<"$lines")"
  eventually has_written_more_than "$(wc -l <<<"$lines")"
}

has_reached() { # GIBIBYTES SINCE_WHAT
  local started=$SECONDS
  eventually prints "$1Gi" field .status.capacity.storage pvc/data
  say "    the claim reached $1Gi $((SECONDS - started)) s after $2"
  eventually prints '' field .status.conditions pvc/data
  prints "$(gibibytes "$1")" image_size "$(image_of data)"
  local mounted
  mounted=$(mounted_mebibytes)
  say "    df shows $mounted MiB"
  # ext4 keeps a few percent for itself.
  ((mounted > $1 * 1024 * 9 / 10 && mounted <= $1 * 1024)) || die "df does not show $1Gi"
  data_is_intact
}

grows_to() { # GIBIBYTES
  request_size data "$1"
  has_reached "$1" 'the edit'
}
