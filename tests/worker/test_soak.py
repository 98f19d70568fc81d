from benchmarks.soak import soak


def test_a_short_soak_loses_doubles_and_damages_nothing(postgres, seaweed):
    outcome = soak(150)
    assert outcome.violations == []
    assert outcome.faults.keys() == {"workers killed", "database restarts", "blob store restarts", "runs of gc"}
    assert len(outcome.downloads) > 200
