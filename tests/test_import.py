import csv
import json
from pathlib import Path

import pandas as pd
import pytest
from helpers import FC, cli, record, variant, write_run, write_sweep
from hypothesis import given
from hypothesis import strategies as st

import paradnn
from paradnn.spec.variant import Variant
from paradnn.store.importing.numbers import read_number
from paradnn.store.records import Conditions
from paradnn.store.text_cells import as_text_cell, from_text_cell

HEADER = "family;layers;nodes;input_size;output_size;batch_size;step_seconds\n"


def imported(text, name="in.csv", **options):
    Path(name).write_bytes(text.encode())
    return paradnn.import_results(name, out="imported", **options)


def test_all_three_label_forms_and_what_they_leave_unknown(capsys):
    labels = [
        "layer_4-node_128-input_2000-output_1000-bs_64",
        "block_1-filtersz_16-input_200-output_500-batchsize_64",
    ]
    failed = ["layer_5-maxlength_10-vocabsize_32-embeddingsize_100-batchsize_16"]
    text = json.dumps(
        {"labels": labels, "step_per_sec": [4, 2], "err_jobs": failed, "states": ["OOM"]}
    )
    table = imported(text, "in.json")
    assert list(table["status"]) == ["ok", "ok", "oom"]
    assert table["imported"].all()
    assert list(table["flops"].fillna(0)) == [133_562_368, 0, 0]
    assert table["step_seconds"][0] == 0.25
    assert (
        table[["dtype", "devices", "utilization", "step_seconds_low", "bytes"]].isna().all().all()
    )
    assert "--axis block=residual|bottleneck" in capsys.readouterr().err
    known = imported(text, "in.json", axes={"block": "residual", "cell": "LSTM"})
    assert list(known["params"]) == [434_664, 374_244, 408_432]
    assert known["variant_id"][1] == variant("cnn", "residual", 1, 16, 200, 500, 64).id


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_an_export_comes_back_however_a_spreadsheet_saved_it(delimiter):
    records = [
        record(variant("fc", 4, 8192, 2000, 10, 64), [1.234, 1.2, 1.3]),
        record(variant("rnn", "gru", 1, 8, 4, 4, 2), "oom"),
    ]
    expected = paradnn.export(write_run("run", records, "=mine"), out="t.csv")
    rows = list(csv.reader(Path("t.csv").read_text().splitlines()))
    rows[0] = [name.upper() for name in rows[0]]
    rows[1:] = [[cell.replace(".", ",") for cell in row] for row in rows[1:]]
    rows[1][2] = "FC"
    with Path("t.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [["My results"], [], *rows[:2], ["", ""], rows[2]]
        )
    same = expected.columns[: expected.columns.get_loc("detail")]
    pd.testing.assert_frame_equal(paradnn.import_results("t.csv", out="back")[same], expected[same])


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("fc;1;8;8;8;8;1.234", "line 2, column step_seconds: '1.234' is ambiguous"),
        ("fc;1;8;8;8;8;0.5\nfc;2;8;8;8;8;0,5", "Write all numbers in one way"),
        ("fc;1;8;8;8;8;12 ms", "without a unit"),
        ("fc;1;8;8;8;8;0", "not a positive number"),
        ("fc;1;8;8;8;8;", "no step_seconds"),
        ("fc;1;;8;8;8;1", "needs nodes"),
        ("fc;1;8;8;8;8;1\nfc;1;8;8;8;2", "line 3: 6 cells under 7 columns"),
        ("fc;1;8;8;8;8;1\nfc;2;8;8;8;8;1;", "line 3: 8 cells under 7 columns"),
        ('fc;1;8;8;8;8;"1\nfc;2;8;8;8;8;1', "line 2: a quote opens here"),
        ('fc;1;8;8;8;8;"1\nfc;2;8;8;8;8;1"\nfc;3;8;8;8;8;1', "line 2: a quote opens here"),
        (f"fc;1;8;8;8;8;1\n{HEADER[:-1]};dtype\nfc;2;8;8;8;8;1;fp16", "line 3: 8 cells"),
        ("fc;1;8;8;8;8;1;2", "8 cells under 7 columns"),
        ("", "holds no results"),
    ],
)
def test_a_bad_table_names_the_place_and_imports_nothing(rows, words):
    Path("in.csv").write_text(HEADER + rows)
    assert words in cli("import", "in.csv", "--out", "run", status=2).stderr
    assert not Path("run").exists()


def test_a_whole_number_or_a_flag_settles_the_decimal_mark():
    assert list(imported(HEADER + "fc;1;8.192;8;8;8;1,234").loc[0, ["nodes", "step_seconds"]]) == [
        8192,
        1.234,
    ]
    assert imported(HEADER + "fc;1;8;8;8;8;1,234", decimal="point")["step_seconds"][0] == 1234


def test_another_tools_family_keeps_its_own_axes():
    table = imported("Family,Depth,batch_size,examples_per_second,flops\nNet,3,10,50,1e9\n")
    assert list(table.loc[0, ["Depth", "step_seconds", "flops_per_second"]]) == [3, 0.2, 5e9]


@given(st.decimals(0, 10**9, places=4), st.sampled_from(["f", ",f", "E"]))
def test_numbers_survive_either_convention(number, style):
    text = format(number, style)
    assert (
        read_number(text, ".")
        == read_number(text.translate(str.maketrans(".,", ",.")), ",")
        == number
    )


@given(st.text("'=+-@a", max_size=4))
def test_text_cells_are_never_formulas_and_come_back(text):
    assert as_text_cell(text)[:1] not in list("=+-@")
    assert from_text_cell(as_text_cell(text)) == text


def test_rows_of_different_hardware_keep_their_own_peaks():
    head = "family,layers,nodes,input_size,output_size,batch_size,dtype,chips,step_seconds,hardware"
    rows = [f"fc,2,8,8,8,8,bfloat16,1,1,TPU {version}" for version in ("v2", "v4")]
    Path("two.csv").write_text("\n".join([head, *rows]))
    paradnn.import_results("two.csv", out="two")
    peaks = paradnn.load("two").set_index("platform")["peak_flops_per_second"]
    assert peaks.to_dict() == {"TPU v2": 46e12, "TPU v4": 275e12}
    with pytest.raises(paradnn.InputError, match="line 3: the hardware is TPU v4, not TPU v2"):
        paradnn.import_results("two.csv", out="other", hardware="TPU v2")


def test_a_whole_float_keeps_its_id_through_a_spreadsheet():
    mine = [Variant.of("Net", rate=r, batch_size=2, dtype="float32") for r in (0.0, 0.5, 1.0)]
    paradnn.export(write_run("a", [record(each, 1.0) for each in mine]), out="a.csv")
    paradnn.import_results("a.csv", out="b")
    assert len(paradnn.compare("a", "b")) == 3


FOREIGN = """gpu,precision,depth,width,batch,inputs,outputs,seconds_per_100_steps
Tesla T4, f16, 4, 1024, 512, 2000, 1000, 0.31
Tesla T4, f16, 4, 1024, 512, 2000, 1000, 0.33
Tesla T4, f16, 4, 2048, 512, 2000, 1000, 0.82
Tesla T4, f16, 32, 8192, 64, 8000, 1000, 0
"""
MAPS = {"hardware": "gpu", "dtype": "precision", "layers": "depth+1", "nodes": "Width"}
MAPS |= {"batch_size": "batch", "input_size": "inputs", "output_size": "outputs"}
MAPS |= {"step_seconds": "seconds_per_100_steps / 100"}


def test_a_foreign_table_needs_only_flags():
    Path("f.csv").write_text(FOREIGN)
    command = ["import", "f.csv", "--out", "run"]
    message = cli(*command, status=2).stderr
    assert "The file has: gpu, precision, depth" in message
    assert "--map" in message
    command += ["--axis", "family=fc", *(f"--map={ours}={theirs}" for ours, theirs in MAPS.items())]
    assert "line 5" in cli(*command, status=2).stderr
    notices = cli(*command, "--skip-bad").stderr
    assert "Skipped f.csv, line 5" in notices
    assert "became their median" in notices
    table = paradnn.load("run")
    assert list(table["step_seconds"]) == pytest.approx([3.2e-3, 8.2e-3])
    assert list(table.loc[0, ["layers", "dtype", "peak_flops_per_second"]]) == [5, "float16", 65e12]

    frame = pd.read_csv("f.csv").drop(columns="outputs").set_index("gpu")
    maps = {ours: theirs for ours, theirs in MAPS.items() if ours != "output_size"}
    axes = {"family": "fc", "output_size": 1000}
    found = paradnn.import_results(frame, out="frame", map=maps, axes=axes, skip_bad=True)
    pd.testing.assert_frame_equal(found.drop(columns="platform"), table.drop(columns="platform"))


@pytest.mark.parametrize(
    ("maps", "words"),
    [
        ({"layers": "dept"}, "Did you mean 'depth'"),
        ({"layers": "depth*2+1"}, "at most one operation"),
        ({"layers": "__import__('os')"}, "no such column"),
        ({"layers": "depth/0"}, "divides by zero"),
        ({"layers": "depth/3"}, "column layers"),
        ({"layers": "gpu*2"}, "not a number"),
        ({"dtyp": "precision"}, "unknown column 'dtyp'"),
    ],
)
def test_a_bad_map_says_why(maps, words):
    with pytest.raises(paradnn.InputError, match=words):
        imported(FOREIGN.rsplit("Tesla", 1)[0], map=MAPS | maps, axes={"family": "fc"})


def test_platforms_keep_their_names_and_the_files_order():
    names = ["Old", "NA", "null", "New", "-", "A"]
    imported(f"platform;{HEADER}" + "".join(f"{name};fc;1;8;8;8;8;1\n" for name in names))
    assert list(paradnn.load("imported")["platform"]) == names


def test_unused_columns_are_named_and_so_is_the_way_to_a_utilisation(capsys):
    imported(f"precision;gpus;{HEADER}fp16;4;fc;1;8;8;8;8;1")
    notices = capsys.readouterr().err
    assert "not used: precision, gpus" in notices
    assert "add --dtype and --hardware" in notices
    text = f"hardware;{HEADER}NVIDIA A100 80GB PCIe;fc;1;8;8;8;8;1"
    assert imported(text, dtype="fp16")["peak_flops_per_second"][0] == 312e12
    assert "Taking one" in capsys.readouterr().err
    imported(text, dtype="fp32")
    assert "add --peak-tflops float32=RATE" in capsys.readouterr().err
    assert imported(text, dtype="fp32", peak_tflops={"fp32": 2})["peak_flops_per_second"][0] == 2e12


@pytest.mark.parametrize(("true", "false"), [("WAHR", "FALSCH"), ("VRAI", "FAUX"), ("1", "0")])
def test_energy_and_truth_values_survive_a_sheet_in_another_language(true, false):
    of = variant("transformer", 1, 8, 2, 4, 8, False, 2, remat=True)
    records = [record(of, 0.25, conditions=Conditions(mean_watts=70.5))]
    records.append(record(of.having(layers=2), "oom", inferred=True))
    expected = paradnn.export(write_run("run", records), out="t.csv")
    text = Path("t.csv").read_text().replace(",", ";").replace(".", ",")
    found = imported(text.replace("True", true).replace("False", false))
    same = ["variant_id", "inferred", "mean_watts", "joules_per_example"]
    pd.testing.assert_frame_equal(found[same], expected[same])


CASES = Path(__file__).with_name("data") / "cases"


@pytest.mark.parametrize("name", ["T4", "T4 16GB", "Tesla T4"])
def test_a_chip_has_the_same_names_in_import_and_in_estimates(name):
    imported = paradnn.import_results(CASES / "fc.csv", out="run", hardware=name)
    assert set(imported["peak_flops_per_second"]) == {65e12}
    assert paradnn.predict(sweep=FC, on=name)["platform"].item() == "NVIDIA T4"


def test_an_imported_row_gets_the_defaults_of_a_sweep():
    def imported(**axes):
        return paradnn.import_results(CASES / "llm-defaults.csv", out="run", axes=axes).iloc[0]

    assert imported()["variant_id"] == imported(tied="false")["variant_id"] == "801b0d701bf8643a"
    assert imported(tied="true")["params"] == imported()["params"] - 64 * 100000


def test_imported_attention_is_taken_to_skip_its_masked_half():
    table = paradnn.import_results(CASES / "causal.csv", out="run", hardware="H100 SXM")
    assert table["utilization"].item() == pytest.approx(0.64, abs=0.01)


def test_an_export_keeps_its_plain_attention_when_it_is_imported():
    write_run("a", [record(variant("transformer", 1, 8, 2, 64, 8, True, 8), 1.0)])
    exported = paradnn.export("a", out="a.csv")
    imported = paradnn.import_results("a.csv", out="again")
    assert imported["flops_per_second"].equals(exported["flops_per_second"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--map", "nodes=layers", "--map", "nodes=input_size"], "--map: nodes is given twice"),
        (["--map", "nodes=layers", "--map", "Nodes=input_size"], "--map: nodes is given twice"),
        (["--axis", "mode=train", "--axis", "mode=infer"], "--axis: mode is given twice"),
        (["--peak-tflops", "fp16=1", "--peak-tflops", "float16=2"], "float16 is given twice"),
        (
            ["--hardware", "T4", "--map", "step_seconds=step_seconds/1e4"],
            "line 2: a step of 0.1 µs",
        ),
    ],
)
def test_flags_that_contradict_each_other_or_the_hardware_are_refused(flags, words):
    assert words in cli("import", CASES / "fc.csv", "--out", "run", *flags, status=2).stderr
    assert not Path("run").exists()


@pytest.mark.parametrize("second", ["t4=2", "T4=2", "NVIDIA T4=2"])
def test_two_prices_for_one_chip_are_refused(second):
    flags = "--on", "t4", "--price", "t4=1", "--price", second
    assert "given twice" in cli("predict", "--sweep", write_sweep(), *flags, status=2).stderr


def test_an_import_without_a_device_count_can_be_predicted_from():
    paradnn.import_results(CASES / "fc.csv", out="run")
    sweep = FC | {"layers": 4, "nodes": 1024, "input_size": 2000, "output_size": 1000}
    assert paradnn.predict("run", sweep=sweep | {"batch_size": 64})["step_seconds"].item() == 0.001


@pytest.mark.parametrize(
    ("chip", "dtype", "quantization", "expected"),
    [
        # It has int8 units, but the catalogue has no rate for them.
        ("A10G", "float16", "int8", ("int8", False, 0)),
        ("T4", "float16", "int8", ("int8", False, 130e12)),
        ("T4", "bfloat16", "none", ("float32", True, 8.1e12)),
    ],
)
def test_an_import_is_rated_against_its_chips_units(chip, dtype, quantization, expected):
    axes = {"mode": "infer", "quantization": quantization}
    text = f"{HEADER}fc;2;64;64;64;64;0.5"
    row = imported(text, hardware=chip, dtype=dtype, axes=axes).fillna({"peak_flops_per_second": 0})
    assert tuple(row.iloc[0][["arithmetic", "emulated", "peak_flops_per_second"]]) == expected
