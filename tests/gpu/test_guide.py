from tests.sim.test_docs import examples


def test_the_first_kernel_of_the_guide_runs(tmp_path, monkeypatch):
    [kernel], [setup] = (examples("programming.md", language) for language in ("cuda", "python"))
    (tmp_path / "greet.cu").write_text(kernel)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(setup, names)
    assert [memory.word(256) for memory, _, _ in names["ends"]] == [1, 1]
