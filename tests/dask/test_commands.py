"""--scheduler changes where a command searches, and nothing that it prints."""

from support.commands import run_command


def test_commands_print_the_same_on_a_cluster(client, tmp_path, monkeypatch):
    from nearkin.dask import DaskIndex, connect  # after the fixture has checked for the extra

    built_indexes = []
    initialize_index = DaskIndex.__init__

    def record_index(index, *arguments, **options):
        built_indexes.append(index)
        initialize_index(index, *arguments, **options)

    def run_on_cluster(*arguments):
        built_indexes.clear()
        outcome = run_command(*arguments, "--scheduler", address)
        assert built_indexes
        return outcome

    monkeypatch.setattr(DaskIndex, "__init__", record_index)
    address = client.scheduler.address
    model_path = tmp_path / "model"
    table_path = tmp_path / "rows.csv"
    table_path.write_text("a,b,label\n" + "".join(f"{i % 17},{i % 5},{'xy'[i % 17 > 8]}\n" for i in range(200)))

    with connect(address):
        expected = run_command("evaluate", "digits", "--json").json
        actual = run_on_cluster("evaluate", "digits", "--json").json
        assert actual | {"seconds": 0} == expected | {"seconds": 0}
        run_on_cluster("fit", table_path, "-o", model_path)
        assert address.encode() not in model_path.read_bytes()
        for arguments in (("predict", model_path, table_path, "--explain"), ("audit", table_path, "--json")):
            assert run_on_cluster(*arguments).stdout == run_command(*arguments).stdout
    connect.cache_clear()
