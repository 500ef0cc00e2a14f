import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.reference_residual import compute_reference_features
from tests.synthetic import make_planted_dataset
from trainables.batches import ChainDataset
from trainables.model import Model
from trainables.networks.augmentation import mutate_sequences, subsample_profiles
from trainables.networks.residual import Convolution, PaddedLayout
from trainables.settings import parse_settings
from trainables.trainer import Trainer

TABLE = make_planted_dataset(chains=40)
SMALL_SETTINGS = {"model": "residual", "width": 16, "stages": 2}


@pytest.mark.parametrize(
    "values", [{}, {"mutation": 0.5}, {"input": "sequence+profile", "head": "sincos"}]
)
def test_residual_output_is_independent_of_other_chains(values):
    settings = parse_settings(SMALL_SETTINGS | values)
    model, chains = Model(settings).eval().requires_grad_(False), ChainDataset(settings, TABLE)
    for parameter in model.parameters():
        parameter.normal_(0, 0.2)
    batched = model.network(chains.get_batch(np.array([3, 7, 1])))
    individual = torch.cat([model.network(chains.get_batch(np.array([row]))) for row in (3, 7, 1)])
    torch.testing.assert_close(batched, individual, atol=1e-4, rtol=0)
    assert settings.parameter_count == sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize("training", [False, True])
def test_residual_matches_padded_reference_in_outputs_and_gradients(training):
    torch.manual_seed(0)
    settings = parse_settings(SMALL_SETTINGS | {"mutation": 1e-9})
    network, batch = (
        Model(settings).network.train(training),
        ChainDataset(settings, TABLE).get_batch(np.arange(5)),
    )
    weights = dict(network.named_parameters())
    for weight in weights.values():
        weight.detach().normal_(0, 0.2)
    sequences = batch.types.split(batch.offsets.diff().tolist())
    outputs = network(batch), compute_reference_features(weights, settings.stages, sequences)
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)
    output_gradient = torch.randn_like(outputs[0])
    gradients = [
        torch.autograd.grad(output, [*weights.values()], output_gradient) for output in outputs
    ]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
def test_convolution_matches_conv1d_per_chain(dtype, tolerance):
    layer, x = Convolution(5, 7, kernel_size=3, dilation=4), torch.randn(30, 5)
    kernel, layout = (
        layer.weight.view(7, 3, 5).mT,
        PaddedLayout(torch.tensor([0, 3, 30]), 30, dtype),
    )
    chains = [
        functional.conv1d(chain.T, kernel, padding=4, dilation=4).T for chain in x.split([3, 27])
    ]
    actual = layer(layout.pad(x), layout)[:30].float()
    torch.testing.assert_close(actual, torch.cat(chains), atol=tolerance, rtol=0)


def test_mutate_sequences_samples_profile_and_skips_chains_without_one():
    torch.manual_seed(0)
    offsets = torch.arange(0, 40_001, 20)
    types, profile = torch.zeros(40_000, dtype=torch.uint8), torch.zeros(40_000, 20)
    profile[:30_000, 3], profile[:30_000, 19] = 0.25, 0.75
    mutated = mutate_sequences(
        types, profile, PaddedLayout(offsets, len(types), torch.float32), max_rate=0.8
    )
    frequencies = mutated[:30_000].bincount() / 30_000
    assert frequencies[[0, 3, 19]].tolist() == pytest.approx([0.6, 0.1, 0.3], abs=0.02)
    assert not mutated[30_000:].any()


def test_subsample_profiles_spans_query_alone_to_deep_alignments():
    torch.manual_seed(0)
    offsets = torch.arange(0, 40_001, 20)
    types, profile = torch.zeros(40_000, dtype=torch.uint8), torch.zeros(40_000, 20)
    profile[:, 3], profile[:, 19] = 0.25, 0.75
    layout = PaddedLayout(offsets, len(types), torch.float32)
    chains = subsample_profiles(types, profile, layout, rate=0.4).view(2000, 20, 20)
    assert torch.allclose(chains.sum(2), torch.ones(()))
    query_frequencies = chains[:, :, 0].mean(1)
    subsampled = chains[query_frequencies > 0]
    assert len(subsampled) / 2000 == pytest.approx(0.4, abs=0.04)
    assert subsampled[:, :, 19].sum() / subsampled[:, :, 3].sum() == pytest.approx(3, abs=0.15)
    assert subsampled[:, :, 0].mean(1).aminmax() == pytest.approx((0, 1), abs=0.02)


@pytest.mark.parametrize("name", ["profile", "sequence+profile"])
def test_profile_noise_changes_training_inputs_only(name):
    settings = parse_settings(SMALL_SETTINGS | {"input": name, "profile_noise": 1})
    network = Model(settings).network
    batch = ChainDataset(settings, TABLE).get_batch(np.arange(4))
    profile = ChainDataset(parse_settings({"input": "profile"}), TABLE).get_batch(np.arange(4))
    assert torch.equal(batch.values[:, settings.profile_channels], profile.values)
    assert not torch.equal(network.train()(batch), network(batch))
    assert torch.equal(network.eval()(batch), network(batch))
    assert torch.equal(batch.values[:, -20:], profile.values)


def test_muon_with_decay_runs_all_epochs_and_resumes_exactly():
    values = {"optimiser": "muon", "schedule": "decay", "max_epochs": 3, "patience": 1}
    settings = parse_settings(SMALL_SETTINGS | values | {"mutation": 0.5, "dropout": 0.1})
    uninterrupted, resumed = Trainer(settings, TABLE), Trainer(settings, TABLE)
    uninterrupted.epoch()
    resumed.load_state(uninterrupted.serialize_state())
    for trainer in (uninterrupted, resumed):
        while not trainer.done:
            trainer.epoch()
    assert resumed.model.save_weights() == uninterrupted.model.save_weights()
    assert [uninterrupted.outcome().summary.model_dump()[key] for key in ("epochs", "hit_cap")] == [
        3,
        False,
    ]
    # Over six steps the rate decreases linearly, reaching zero half a step after the last.
    rates = [uninterrupted.optimizer.schedule(torch.tensor(step)) for step in range(6)]
    assert rates == pytest.approx(np.arange(11, 0, -2) / 12 * 0.003, rel=0.03)


@pytest.mark.parametrize("values", [SMALL_SETTINGS, {"model": "dilated"}])
def test_muon_update_has_flatter_spectrum_than_adam(values):
    def compute_singular_value_ratio(optimizer):
        trainer = Trainer(parse_settings(values | {"optimiser": optimizer}), TABLE)
        matrix = next(trainer.model.network.parameters())
        before = matrix.detach().clone()
        trainer.optimizer.step(trainer.chains.get_batch(np.arange(20)))
        singular_values = torch.linalg.svdvals((matrix.detach() - before).flatten(0, -2))
        return singular_values[0] / singular_values[3]

    assert compute_singular_value_ratio("muon") < 1.3 < compute_singular_value_ratio("adam")
