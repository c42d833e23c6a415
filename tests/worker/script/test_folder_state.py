import pytest

from trainshed.worker.script.folder_state import FileState, FolderWatch, checkpoint_part, is_committed_by_tensorflow


def written(**times):
    return {name: FileState(inode=1, size=10, modified=time) for name, time in times.items()}


def whole_at(looks, until):
    """Looks ten times a second. `looks` gives, by tenth, the listing and whether a file is open from then on."""
    watch, look, copies = FolderWatch({}, 0), ({}, False), []
    for tenth in range(until):
        look = looks.get(tenth, look)
        watch.note(*look, now=tenth / 10)
        if watch.is_whole(tenth / 10):
            watch.note_copy(look[0])
            copies.append(tenth)
    return copies


def test_a_folder_is_copied_once_when_it_has_been_at_rest_for_a_second():
    assert whole_at({10: (written(a=1), False), 15: (written(a=1, b=2), False)}, 100) == [25]


def test_an_open_file_holds_the_copy_back_however_long_it_rests():
    assert whole_at({10: (written(a=1), True), 500: (written(a=1), False)}, 600) == [510]


def test_a_long_save_of_many_files_is_not_taken_for_many_saves():
    looks = {5 * n: (written(**{f"part{i}": i for i in range(n)}), False) for n in range(1, 41)}
    assert whole_at(looks, 300) == [210]


def test_a_pause_within_a_save_is_known_from_the_save_before():
    looks = {0: (written(a=1, b=1), False), 50: (written(a=2, b=1), False), 100: (written(a=2, b=2), False)}
    assert whole_at(looks, 200) == [10, 110]


def test_a_cleared_folder_replaces_nothing():
    assert whole_at({0: (written(a=1, b=1), False), 50: (written(a=1), False), 300: ({}, False)}, 600) == [10]


def test_a_script_that_saves_twice_a_second_is_copied_between_two_saves():
    looks = {}
    for save in range(20):
        looks[5 * save] = (written(a=save, b=save - 1), False)
        looks[5 * save + 1] = (written(a=save, b=save), False)
    copies = whole_at(looks, 100)
    assert len(copies) >= 4
    assert all(tenth % 5 for tenth in copies)


def test_numbered_checkpoints_that_follow_each_other_fast_are_copied_too():
    looks = {5 * save: ({f"epoch-{save}.h5": FileState(save, 10, save)}, False) for save in range(20)}
    assert len(whole_at(looks, 100)) >= 4


@pytest.mark.parametrize(
    ("times", "committed"),
    [
        ({"ckpt-1.index": 1, "ckpt-1.data-00000-of-00001": 1, "checkpoint": 2}, True),
        ({"ckpt-1.index": 1, "checkpoint": 2, "ckpt-2_temp/part.index": 3, "events.out.tfevents.1": 4}, True),
        ({"ckpt-1.index": 1, "checkpoint": 2, "ckpt-2.data-00000-of-00001": 3}, False),
        ({"ckpt-1.index": 1, "checkpoint": 2, "epoch.json": 0}, False),
        ({"checkpoint": 2}, False),
    ],
)
def test_tensorflows_own_commit_is_believed_only_for_its_own_files(times, committed):
    assert is_committed_by_tensorflow(checkpoint_part(written(**times))) == committed
