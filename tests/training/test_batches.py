import numpy as np
import pytest
import tiny
import torch

import pcmamba
from pcmamba import distributed
from pcmamba.datasets.foreign import foreign_clouds
from pcmamba.datasets.prepared import open_set
from pcmamba.evaluation.predict import Predictor
from pcmamba.models.file import load_model
from pcmamba.training import batches
from pcmamba.training.job import new_job
from pcmamba.training.losses import outlier_loss
from pcmamba.training.tasks import make_task


@pytest.fixture(autouse=True)
def _few_foreign_objects(monkeypatch):
    monkeypatch.setattr(batches, "FEWEST_FOREIGN", 24)


def batches_of(shapes, *settings):
    job = new_job("mlgtm-small", "terracotta", open_set(shapes), [*tiny.MLGTM, *settings])
    return make_task(job, job.splits([]), torch.device("cpu")).batches()


@pytest.mark.parametrize(("size", "processes"), [(4, 1), (16, 8)])
def test_the_share_of_foreign_objects_holds_on_average(shapes, monkeypatch, size, processes):
    stream = batches_of(shapes, "foreign=0.1", f"batch_size={size}")
    monkeypatch.setattr(distributed, "world_size", lambda: processes)
    monkeypatch.setattr(distributed, "all_gather", lambda value: [value])
    drawn = []
    for rank in range(processes):
        monkeypatch.setattr(distributed, "rank", lambda rank=rank: rank)
        drawn += [stream[step] for step in range(20)]
    samples = sum(len(batch.labels) for batch in drawn)
    assert samples == 20 * size
    assert sum(len(batch.points) for batch in drawn) - samples == pytest.approx(samples / 10, abs=1)


def test_a_batch_depends_on_its_step_alone_and_mixed_labels_are_shares(shapes):
    stream = batches_of(shapes, "foreign=0.5", "graft=1")
    batch, _, again = stream[5], stream[40], stream[5]
    assert torch.equal(batch.points, again.points) and batch.points.shape == (12, 64, 3)
    assert batch.mixed_labels.sum(1) == pytest.approx(np.ones(8))
    own = batch.mixed_labels[range(8), batch.labels]
    assert own.min() >= 0.5 and own.min() < 1


def test_the_outlier_loss_is_that_of_one_more_class_with_a_logit_of_zero():
    logits = torch.randn(5, 3, generator=torch.Generator().manual_seed(0))
    none_of_these = torch.cat((logits, torch.zeros(5, 1)), 1).softmax(1)[:, -1]
    expected = -((1 - none_of_these[:3]).log().sum() + none_of_these[3:].log().sum()) / 3
    assert outlier_loss(logits, 3).item() == pytest.approx(expected.item(), rel=1e-5)


def test_training_with_foreign_objects_makes_new_ones_unfamiliar(shapes, tmp_path):
    def trained(share):
        settings = [*tiny.MLGTM, "batch_size=4", "epochs=16", f"foreign={share}"]
        options = {"data": shapes, "start": "scratch", "out": tmp_path / str(share)}
        run = pcmamba.finetune("mlgtm-small", "terracotta", settings=settings, **options).run
        stored = load_model(run)
        return Predictor(stored.network, stored.card)

    control, taught = trained(0), trained(0.5)
    strangers = foreign_clouds(range(24, 44), taught.card.handling)[0]  # none was in training
    prepared = open_set(shapes)
    pieces = prepared.points[prepared.rows("test"), :64]
    assert (taught.classes(pieces).energy > 0).mean() > 0.8
    rejected = [(each.classes(strangers).energy < 0).mean() for each in (control, taught)]
    assert rejected[1] > rejected[0] + 0.3


def test_thinned_clouds_repeat_their_points_and_so_does_the_model(shapes):
    stream = batches_of(shapes, "thin=0.5", "batch_size=16")
    distinct = [len(cloud.unique(dim=0)) for step in range(4) for cloud in stream[step].points]
    assert 8 <= min(distinct) < 16 and 20 < distinct.count(64) < 44

    predictor = Predictor(stream.card.build().eval(), stream.card)
    sparse = torch.rand(1, 16, 3)
    repeated = predictor.classes(sparse.repeat(1, 4, 1)).logits
    assert np.array_equal(predictor.classes(sparse).logits, repeated)
