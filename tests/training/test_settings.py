import pytest

from pcmamba.errors import UsageError
from pcmamba.presets import preset_names, read_preset
from pcmamba.training.settings import resolve_settings
from pcmamba.training.step import learning_rate


@pytest.mark.parametrize("model", preset_names("models"))
def test_every_pair_resolves_or_is_refused(model):
    for preset in preset_names("data"):
        if (
            read_preset("data", preset).get("task", "classes")
            in read_preset("models", model)["tasks"]
        ):
            assert resolve_settings(model, preset).data == read_preset("data", preset)["data"]
        else:
            with pytest.raises(UsageError, match=r"These models can: .*manbo"):
                resolve_settings(model, preset)


def test_the_papers_settings():
    manbo = resolve_settings("manbo", "obj-only")
    assert (manbo.lr, manbo.epochs, manbo.points, manbo.model.patches) == (3e-4, 300, 2048, 128)
    assert (manbo.model.drop_path, manbo.model.block_dropout, manbo.augment.spin) == (
        0.5,
        0.1,
        True,
    )
    assert resolve_settings("manbo", "shapenet").masks == [0.6, 0.4, 0.2]
    assert resolve_settings("pointmamba", "shapenet").masks == [0.6]
    mlgtm = resolve_settings("mlgtm", "pb-t50-rs")
    assert (mlgtm.optimizer, mlgtm.lr, mlgtm.epochs, mlgtm.points) == ("sgd", 0.01, 350, 1024)


def test_a_users_file_beats_the_recipe_and_set_beats_both(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("extends: modelnet40\nepochs: 7\nlr: 1e-2\n")
    settings = resolve_settings("manbo", str(file), ["lr=1e-3", "model.heads=3", "model.heads=4"])
    assert (settings.epochs, settings.lr, settings.model.heads) == (7, 1e-3, 4)
    assert settings.model.patches == 64


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("epoch=3", "Did you mean 'epochs'"),
        ("model.haeds=3", "Did you mean 'model.heads'"),
        ("epochs=many", "epochs: Input should be a valid integer"),
        ("model.heads=5", r"model: heads \(5\) must divide"),
        ("model.lmga=false", "needs lmga"),
        ("batch_size=1", "batch_size"),
        ("lr=.nan", "lr"),
        ("epochs", "KEY=VALUE"),
        ("masks=[0.6", "KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_named(assignment, message):
    with pytest.raises(UsageError, match=message):
        resolve_settings("manbo", "modelnet40", [assignment])


def test_a_preset_cannot_run_code(tmp_path):
    (file := tmp_path / "sent.yaml").write_text("lr: !!python/object/apply:os.getpid []")
    with pytest.raises(UsageError, match=r"sent\.yaml: not valid YAML"):
        resolve_settings("manbo", str(file))


def test_the_schedule_warms_up_then_follows_a_cosine():
    settings = resolve_settings("manbo", "modelnet40", {"lr": 1, "final_lr": 0, "warmup": 0.2})
    rates = [learning_rate(settings, step, 100) for step in (0, 9, 20, 60, 100)]
    assert rates == pytest.approx([0.05, 0.5, 1, 0.5, 0])
