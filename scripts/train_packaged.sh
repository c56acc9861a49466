#!/usr/bin/env bash
# Makes one of the models soil-2d, soil-3d and water-2d, with its error bar. The work goes to a new folder.
# On one core they take about 65, 65 and 15 minutes, and 7, 9 and 3 GB. The shipped files had their schedules set by
# --max_minutes, and got the steps below, so the weights will differ.
set -euo pipefail
kind=${1:?name soil-2d, soil-3d or water-2d}
work=${2:?name a new folder}
root=$(dirname "$0")/..

train() {
  gns-kan train --preset fast --data_path "$work/data" --model_path "$work/$1" --ntraining_steps "$2" \
    --field_weight 0.2 --soap_refresh 40 --validation_interval 0 "${@:3}"
  trained=$work/$1/model-$2.pt
}
first=(--latent_size 32 --coarse_latent_size 48 --frames_per_step 2 --lr_init 4e-3 --restart_rate 0.5)

case $kind in
  soil-2d)
    gns-kan generate soil-2d --train 2000 --valid 40 --test 0 --output_path "$work/data"
    train first 27179 "${first[@]}" --levels 5 --batch_size 8
    train second 5303 --init_from "$trained" --restart_rate 0.2 --unroll_steps 4 --look_ahead 0.5 --lr_init 8e-4 \
      --batch_size 8 --seed 1
    ;;
  soil-3d)
    gns-kan generate soil-3d --train 420 --valid 12 --test 0 --output_path "$work/data"
    train first 16598 "${first[@]}" --levels 4 --batch_size 3
    ;;
  water-2d)
    gns-kan generate water-2d --train 800 --valid 20 --test 0 --output_path "$work/data"
    train first 8060 "${first[@]}" --levels 5 --batch_size 6
    ;;
  *) echo "error: expected soil-2d, soil-3d or water-2d, got $kind" >&2; exit 1 ;;
esac
python "$root/tools/validation" calibrate "$kind" "$trained" "$root/gns_kan/model/$kind.pt"
