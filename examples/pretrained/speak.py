"""Speech from a Piper voice, an ONNX file whose output's length depends on the data. It needs no PyTorch."""

import json
import sys
import tempfile
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import tenfuse

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# "Hello world", as eSpeak NG spells it.
PHONEMES = "həlˈoʊ wˈɜːld."  # noqa: RUF001


def main() -> None:
    voice = tenfuse.load(hf_hub_download("rhasspy/piper-voices", VOICE))
    config = json.loads(Path(hf_hub_download("rhasspy/piper-voices", VOICE + ".json")).read_text(encoding="utf-8"))

    ids = [number for symbol in "^_" + "_".join(PHONEMES) + "_$" for number in config["phoneme_id_map"][symbol]]
    scales = [config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    audio = voice(input=np.array([ids]), input_lengths=np.array([len(ids)]), scales=np.array(scales, np.float32))

    path = sys.argv[1] if len(sys.argv) > 1 else f"{tempfile.gettempdir()}/hello.wav"
    rate = config["audio"]["sample_rate"]
    with wave.open(path, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((audio.ravel() * 32767).astype("<i2").tobytes())
    print(f"{path}: {audio.size / rate:.2f} s")


if __name__ == "__main__":
    main()
