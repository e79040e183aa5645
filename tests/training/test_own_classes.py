import tiny

import pcmamba


def finetune(pcm, start, *settings):
    options = tiny.as_options([*tiny.MLGTM, *settings])
    return pcm(
        "finetune",
        "mlgtm-small",
        "--preset",
        "terracotta",
        "--from",
        start,
        "--out",
        "run",
        *options,
    )


def test_a_new_class_is_learnt_from_all_of_its_five_pieces(pcm, tmp_path_factory):
    start = tiny.shared_run(tmp_path_factory)
    tiny.write_classes("scans", 5, ["box", "rod", "slab"])
    counts = pcm("prepare", "terracotta", "scans", "--json").json["class_counts"]
    assert [each["train"] for each in counts.values()] == [5, 5, 5]
    outcome = finetune(pcm, start, "epochs=1", "lr=1e-4")  # too little to teach it by itself
    assert outcome.status == 0 and "Never predicted" not in outcome.err
    model = pcmamba.load("run")
    assert sum(model.classify(tiny.piece("box", seed)).label == "box" for seed in range(10)) >= 8


def test_a_class_that_is_never_predicted_is_named(pcm):
    tiny.write_classes("scans", 5)
    pcm("prepare", "terracotta", "scans")
    assert "Never predicted" in finetune(pcm, "scratch", "epochs=1", "lr=1e-9").err
