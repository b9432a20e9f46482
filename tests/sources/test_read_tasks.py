import pickle

from structclip.distributed import read_tasks
from structclip.shards.partitioning import partition_records
from structclip.sources import open_source


def test_pickled_tasks_yield_the_shard_inputs_of_every_reader(write_file, write_images, write_tar, monkeypatch):
    monkeypatch.setattr(read_tasks, "_SHARDS_PER_TASK", 2)
    write_images(*(f"data/{number}.jpg" for number in range(6)))
    table = write_file("data/x.csv", "image,caption\n" + "".join(f"{number}.jpg,a cat\n" for number in range(1, 8)))
    tar = write_tar("x.tar", {"a.jpg": "image", "a.txt": "a dog"})
    readers = [reader for data in (table.parent, tar) for reader in open_source(str(data)).readers]
    tasks = [pickle.loads(pickle.dumps(task)) for task in read_tasks.plan_read_tasks(readers, 2)]
    expected = [shard for index, reader in enumerate(readers) for shard in partition_records(reader, index, 2)]
    assert (len(tasks), len(expected)) == (4, 6)
    assert [shard for task in tasks for shard in task()] == expected
