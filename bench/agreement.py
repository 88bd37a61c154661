"""How often a ResNet-18 that we quantized agrees with its float form, on crops of the photos in `models/photos`.

python -m bench.agreement
"""

import acl_jax as acl
from bench.timing import DATA, machine, print_table
from examples.resnet18 import agreement, fetch_weights, random_crops, resnet18

CALIBRATION_CROPS, OTHER_CROPS = 32, 100


def main() -> None:
    photos = sorted((DATA / "models/photos").iterdir())
    float_model = resnet18(fetch_weights())
    int8_model = acl.quantize_model(float_model, [random_crops(photos, CALIBRATION_CROPS, seed=0)])
    counts = agreement(float_model, int8_model, random_crops(photos, OTHER_CROPS, seed=1))
    print(f"{machine()}; {', '.join(photo.name for photo in photos)}\n")
    print_table(
        ["Crops", "The float top class is the int8 top class", "In the int8 top five"], [[OTHER_CROPS, *counts]]
    )


if __name__ == "__main__":
    main()
