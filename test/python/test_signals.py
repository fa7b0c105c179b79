"""Complex numbers within a model, Fourier transforms, and random numbers."""

import math

import pytest
import torch
from doors import agrees, as_exported, module_of, whole_backend
from torch import fft, randn, view_as_complex, view_as_real
from torch.nn import functional

import tenfuse

CLOSE = {"atol": 2e-4, "rtol": 1e-4}


def spectrogram(x):
    spectrum = torch.stft(x, 16, 3, 12, torch.hann_window(12), normalized=True, return_complex=True)
    return spectrum[..., :-1].abs() ** 2, view_as_real(spectrum)


def rotate(x):
    turns = torch.polar(torch.ones(20), torch.arange(20.0)).unsqueeze(0)
    return view_as_real(view_as_complex(x.reshape(3, 20, 2)) * turns).flatten(1)


def arithmetic(x):
    z = torch.complex(x, x.flip(1))
    w = torch.cat([(z + 1) / (z.conj() - 2j), torch.exp(1j * x)]).sum(0)
    return w.real * 1, w.imag * 1, w.angle()


PROGRAMS = {
    "spectrogram": spectrogram,
    "rotate": rotate,
    "filter": lambda x: fft.irfft(fft.rfft(x, 47, norm="ortho") * fft.rfft(x[0], 47), 47),
    "image": lambda x: fft.irfft2(fft.rfft2(x) * 2, x.shape, norm="forward"),
    "both_ways": lambda x: view_as_real(fft.ifft(fft.fft(x, dim=0), 5)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_complex_values(door, name):
    if name == "image" and door is not tenfuse.compile:
        with pytest.raises(tenfuse.Error, match=r"(?s)fft_rfft2.*run_decompositions"):
            agrees(door, PROGRAMS[name], (randn(3, 40),))
    else:
        agrees(door, PROGRAMS[name], (randn(3, 40),), **CLOSE)


@pytest.mark.parametrize("program", [*PROGRAMS.values(), arithmetic])
def test_under_torch_compile(program):
    agrees(whole_backend, lambda x: torch.utils._pytree.tree_map(torch.neg, program(x)), (randn(3, 40),), **CLOSE)


def test_complex_scalars_and_weights():
    agrees(tenfuse.compile, arithmetic, (randn(3, 40),), **CLOSE)
    model = module_of(lambda model, x: (model.turns[: x.shape[0]] * x).abs(), turns=randn(9, dtype=torch.complex64))
    agrees(tenfuse.compile, model, (randn(5),))


@pytest.mark.parametrize("length", [1, 2, 512, 1021, 1200, 65536])
def test_transforms_of_any_length(length):
    def both(x):
        return view_as_real(fft.rfft(x, norm="ortho")), fft.irfft(fft.rfft(x), length)

    agrees(tenfuse.compile, both, (randn(2, length),), atol=2e-5, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:tenfuse leaves")
def test_complex_results_and_writes_are_left_to_pytorch_or_refused():
    def write(x):
        z = fft.rfft(x)
        z.real.mul_(2)
        return z.abs()

    x = randn(8)
    for program, fault in (fft.rfft, "view_as_real"), (write, "seen as complex"):
        with pytest.raises(tenfuse.Error, match=fault):
            tenfuse.compile(lambda x, program=program: program(x), (x,))
        torch.testing.assert_close(
            torch.compile(lambda x, program=program: program(x), backend="tenfuse")(x), program(x)
        )


def threefry(key, counter):
    """From its paper, on Python's ints."""
    keys, (a, b) = [*key, key[0] ^ key[1] ^ 0x1BD11BDA], counter
    for group in range(6):
        a, b = (a + keys[group % 3]) % 2**32, (b + keys[(group + 1) % 3] + group) % 2**32
        for by in [(13, 15, 26, 6), (17, 29, 16, 24)][group % 2] if group < 5 else ():
            a = (a + b) % 2**32
            b = (b << by | b >> (32 - by)) % 2**32 ^ a
    return a, b


def test_a_seed_fixes_the_bits(door):
    assert threefry((0, 0), (0, 0)) == (0x6B200159, 0x99BA4EFE)
    fast = door(module_of(lambda _, x: x + torch.rand(70)), (torch.zeros(()),))
    torch.from_dlpack(fast.state["tenfuse.random"]).copy_(torch.tensor([5 + (7 << 32), 0]))
    for call in range(2):
        key = threefry((5, 7), (call, 0))
        assert fast(torch.zeros(())).tolist() == [(threefry(key, (k, 0))[0] >> 8) / 2**24 for k in range(70)]


def test_the_seed_is_pytorchs_when_compiling():
    def first_numbers(seed):
        torch.manual_seed(seed)
        return tenfuse.compile(lambda x: torch.randn_like(x), (randn(9),))(randn(9)).tolist()

    assert first_numbers(1) == first_numbers(1) != first_numbers(2)


WEIGHTS = torch.tensor([1.0, 0.0, 3.0, 6.0])
DRAWS = {
    "rand": lambda x: torch.rand_like(x.bfloat16()).float(),
    "double": lambda x: torch.randn(x.shape, dtype=torch.float64),
    "randn": lambda x: torch.randn_like(x) - torch.randn_like(x),
    "randint": lambda x: torch.randint(-3, 8, x.shape),
    "randperm": lambda x: torch.randperm(x.numel()).diff() > 0,
    "uniform": lambda x: x.clone().uniform_(2, 5),
    "normal": lambda x: x.clone().normal_(1, 2) + torch.normal(x, x + 3),
    "exponential": lambda x: x.clone().exponential_(4),
    "bernoulli": lambda x: torch.bernoulli(x + 0.2) + x.clone().bernoulli_(0.7) + x.clone().bernoulli_(),
    "dropout": lambda x: functional.dropout(x + 1, 0.3),
    "multinomial": lambda x: torch.multinomial(x[:, None] + WEIGHTS, 2)[:, 1],
    "with_replacement": lambda x: torch.multinomial(x[:4] + WEIGHTS, x.numel(), True),
}


@as_exported
@pytest.mark.parametrize("name", DRAWS)
def test_distributions_have_eagers_moments(door, name):
    x = torch.zeros(40_000)
    got, expected = door(module_of(lambda _, x: DRAWS[name](x)), (x,))(x), DRAWS[name](x)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    for power in 1, 2, 3:
        ours, theirs = got.double() ** power, expected.double() ** power
        assert abs(ours.mean() - theirs.mean()) < 6 * theirs.std() / math.sqrt(x.numel())


def test_each_step_of_a_loop_draws_anew():
    def walk(x):
        return torch.while_loop(
            lambda i, x: i < 400, lambda i, x: (i + 1, x + torch.randn_like(x)), (torch.tensor(0), x)
        )[1]

    assert 18 < tenfuse.compile(walk, (randn(2000),))(torch.zeros(2000)).std() < 22
