"""Objects found by DETR, in the image file given or else in a drawing. Pixels to kept boxes is one native call."""

import sys

import torch
from PIL import Image, ImageDraw
from torch import Tensor, nn
from transformers import AutoImageProcessor, AutoModelForObjectDetection

import tenfuse

NAME = "facebook/detr-resnet-50"


def clock() -> Image.Image:
    image = Image.new("RGB", (320, 240), "tan")
    draw = ImageDraw.Draw(image)
    draw.circle((160, 120), 90, "white", "black", 8)
    for hour in range(1, 13):
        angle = torch.tensor(hour * torch.pi / 6)
        draw.text(
            (160 + 68 * float(angle.sin()), 120 - 68 * float(angle.cos())),
            str(hour),
            "black",
            anchor="mm",
            font_size=20,
        )
    draw.line((130, 95, 160, 120, 205, 90), "black", 5)
    return image


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = AutoModelForObjectDetection.from_pretrained(NAME)
        self.processor = AutoImageProcessor.from_pretrained(NAME, size={"shortest_edge": 480, "longest_edge": 800})

    def forward(self, pixels: Tensor, sizes: Tensor) -> dict[str, Tensor]:
        found: dict[str, Tensor] = self.processor.post_process_object_detection(self.net(pixels), 0.5, sizes)[0]
        return found


def main() -> None:
    image = Image.open(sys.argv[1]).convert("RGB") if len(sys.argv) > 1 else clock()
    model = Detector().eval()
    inputs = model.processor(image, return_tensors="pt").pixel_values, torch.tensor([[image.height, image.width]])

    found = tenfuse.compile(model, inputs)(*inputs)
    with torch.no_grad():
        torch.testing.assert_close(found, model(*inputs), atol=1e-3, rtol=1e-3)
    for score, label, box in zip(found["scores"], found["labels"], found["boxes"], strict=True):
        print(f"{score:6.1%}  {model.net.config.id2label[int(label)]} at {box.round().tolist()}")


if __name__ == "__main__":
    main()
