"""A mutated table is read or rejected with an `InputError`. It never raises anything else."""

import random
from contextlib import suppress

import pytest

from nearkin import InputError, read
from nearkin.data import read_batches

CSV = 'id,when,size,note,label\n1,2020-01-01,1.5,"a, b",x\n2,2020-01-02,2.5,c,y\n3,2020-01-03,,c,x\n'
SAMPLES = {
    "table.csv": CSV,
    "table.txt": CSV.replace(", ", "").replace(",,", ",?,").replace(",", " "),
    "table.arff": "@relation r\n@attribute a real\n@attribute b {x,y}\n@data\n1.5,'x'\n2.5,y\n",
    "table.libsvm": "1 1:5.1 3:2\n-1 2:3.5\n",
    "table.jsonl": '{"a": 1.5, "b": [1, 2], "label": "x"}\n{"a": 2, "b": [3, 4], "label": "y"}\n',
}
FRAGMENTS = [*",;\t \"'\n\r\\#%{}[]:-.0\0é", "", "1e999", "9" * 30, "Total", "null", "\n\n"]
MUTATION_COUNT = 60


def mutate_content(content, rng):
    for _ in range(rng.choice([1, 2, 4])):
        start = rng.randrange(len(content) + 1)
        content = content[:start] + rng.choice(FRAGMENTS) + content[start + rng.choice([0, 1, 1, 5, 40]) :]
    return content


@pytest.mark.parametrize("name", SAMPLES)
def test_a_mutated_table_raises_only_input_errors(write_file, name):
    rng = random.Random(0)
    schema = read(write_file(SAMPLES[name], name)).schema
    read_count = 0
    for _ in range(MUTATION_COUNT):
        path = write_file(mutate_content(SAMPLES[name], rng), name)
        with suppress(InputError):
            list(read_batches(path, schema))
        with suppress(InputError):
            data = read(path, -1)
            assert len(data.X) == len(data.y) > 0
            read_count += 1
    assert read_count > 0
