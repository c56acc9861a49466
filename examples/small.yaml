# gns-kan train --config examples/small.yaml --data_path DATASET
# Any flag can stand here. Flags override this file, and it overrides the preset.
preset: small
use_kan: 1
max_minutes: 5
model_path: models/small-kan
