#!/bin/bash
# Usage: node.sh --files S3_FOLDER (--reports S3_FOLDER | --bake) [--cuda] [--wheelhouse S3_FOLDER] [--kms-key ARN]
# Installs the training environment under /mnt/trainshed. Running it again changes only what differs.
# With --bake it installs under /opt/trainshed, for an image. A node of that image takes its packages from there.
# It looks for no GPU: EMR may install the driver after the bootstrap actions.
set -uo pipefail
# YARN may run containers as another user.
umask 022

# Empty on EMR. A rehearsal sets it to its scratch root.
root=${TRAINSHED_NODE_ROOT:-}
home=$root/mnt/trainshed
info=$root/mnt/var/lib/info
baked=$root/opt/trainshed
files="" reports="" wheelhouse="" cuda=false bake=false encryption=()

while (($#)); do
  case $1 in
    --files) files=${2:?} && shift ;;
    --reports) reports=${2:?} && shift ;;
    --wheelhouse) wheelhouse=${2:?} && shift ;;
    --kms-key) encryption=(--sse=aws:kms "--sse-kms-key-id=${2:?}") && shift ;;
    --cuda) cuda=true ;;
    --bake) bake=true home=$baked ;;
    *) echo "Unknown option: $1" >&2 && exit 2 ;;
  esac
  shift
done
: "${files:?Give --files}"
$bake || : "${reports:?Give --reports}"

retry() {
  local pause
  for pause in 2 10; do
    "$@" && return
    echo "Trying again in $pause seconds: $*"
    sleep "$pause"
  done
  "$@"
}

# shellcheck disable=SC2329 # retry calls it
fetch_files() {
  rm -rf "$home/files" &&
    aws s3 cp --only-show-errors --recursive "$files/" "$home/files/" &&
    (cd "$home/files" && sha256sum --check --quiet SHA256SUMS)
}

# TensorFlow finds CUDA's libraries only beside itself, so the image's packages are taken all together or not at all.
use_baked_packages() {
  local name
  for name in constraints.txt cuda-requirements.txt; do
    if [[ $(<"$home/files/$name") != "$(<"$baked/files/$name")" ]] || { $cuda && [[ ! -e $baked/has-cuda ]]; }; then
      echo "The image lacks the packages of this version of trainshed, so all are installed. Bake it again."
      return
    fi
  done
  local own=("$home"/env/lib/python*/site-packages)
  echo "$baked"/env/lib/python*/site-packages >"${own[0]}/baked.pth"
}

make_environment() {
  # The system's own python3 is 3.9.
  command -v python3.11 >/dev/null || retry sudo dnf install -y python3.11
  if ! "$home/env/bin/python" -c "import pip" 2>/dev/null; then
    python3.11 -m venv --clear "$home/env"
  fi
  if ! $bake && [[ -d $baked/env ]]; then
    use_baked_packages
  fi

  local wheels=("$home"/files/trainshed-*.whl)
  local package
  package="${wheels[0]}[$(<"$home/files/extras.txt")]"
  local wanted=("$package" -r "$home/files/recipe-requirements.txt" -c "$home/files/constraints.txt")
  if $cuda; then
    wanted+=(-r "$home/files/cuda-requirements.txt")
  fi
  if [[ $wheelhouse ]]; then
    retry aws s3 cp --only-show-errors --recursive "$wheelhouse/" "$home/wheelhouse/"
    wanted+=(--no-index --find-links "$home/wheelhouse")
  fi
  # The CUDA wheels would fill the root volume while they are unpacked.
  TMPDIR=$home/tmp retry "$home/env/bin/python" -m pip install \
    --quiet --no-input --no-cache-dir --disable-pip-version-check "${wanted[@]}"
  if $cuda; then
    touch "$home/has-cuda"
  fi
}

set_up() {
  retry fetch_files
  install -m 755 "$home/files/find-gpus.sh" "$home/files/trainshed_stage.py" "$home/"
  # In cluster mode the primary node only submits the driver's script.
  if $bake || ! grep -Eq '"isMaster" *: *true' "$info/instance.json"; then
    make_environment
  fi
  echo "The node is ready."
}

mkdir -p "$home/tmp" 2>/dev/null || sudo install -d -o "$(id -un)" "$home" "$home/tmp" || exit

(
  set -e
  set_up
) 2>&1 | tee "$home/bootstrap.log" >&2
status=${PIPESTATUS[0]}

# EMR uploads logs every five minutes, and ends a failed node sooner.
if ((status)) && ! $bake; then
  cluster=$(grep -Eo 'j-[A-Z0-9]+' "$info/job-flow.json" | head -n 1)
  aws s3 cp --only-show-errors "${encryption[@]}" "$home/bootstrap.log" "$reports/$cluster/$HOSTNAME.log"
fi
exit "$status"
