"""Whisper from samples to its encoder's features, as one native call."""

import torch
from torch import Tensor, nn
from transformers import WhisperFeatureExtractor, WhisperModel

import tenfuse

NAME = "openai/whisper-tiny"


class Listener(nn.Module):
    def __init__(self, extractor: WhisperFeatureExtractor) -> None:
        super().__init__()
        self.encoder = WhisperModel.from_pretrained(NAME).encoder
        self.length, self.hop = extractor.n_fft, extractor.hop_length
        self.filters = torch.tensor(extractor.mel_filters.T, dtype=torch.float32)

    def forward(self, samples: Tensor) -> Tensor:
        window = torch.hann_window(self.length)
        power = torch.stft(samples, self.length, self.hop, window=window, return_complex=True)[..., :-1].abs() ** 2
        levels = (self.filters @ power).clamp(min=1e-10).log10()
        features: Tensor = self.encoder(levels.maximum(levels.max() - 8) / 4 + 1).last_hidden_state
        return features


def main() -> None:
    extractor = WhisperFeatureExtractor.from_pretrained(NAME)
    seconds = torch.arange(extractor.n_samples)[None] / extractor.sampling_rate
    torch.manual_seed(0)
    chirp = (300 * seconds**2).sin() / 2 + torch.randn_like(seconds) / 100
    model = Listener(extractor).eval()

    features = tenfuse.compile(model, (chirp,))(chirp)
    with torch.no_grad():
        mel = extractor(chirp[0].numpy(), sampling_rate=extractor.sampling_rate, return_tensors="pt").input_features
        torch.testing.assert_close(features, model.encoder(mel).last_hidden_state, atol=1e-2, rtol=1e-3)
    print(f"{chirp.numel()} samples give features of {list(features.shape)}")


if __name__ == "__main__":
    main()
