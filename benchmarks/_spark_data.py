"""The tables that the jobs of spark_advice.py read: TPC-H, and parts of it in other formats and layouts."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import duckdb

import toolbox

_TOOLS = ("duckdb==1.5.5", "duckdb-extension-tpch==1.5.5", "tpchgen-cli==4.0.0")
_PRINT_QUERIES = """
import duckdb, json, sys
duckdb.load_extension(sys.argv[1])
print(json.dumps([text for (text,) in duckdb.sql("select query from tpch_queries() order by query_nr").fetchall()]))
"""
_SALES_COPIES = 4


def make(folder: Path, scale: float) -> None:
    if (folder / "queries.json").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    tools = toolbox.venv(*_TOOLS)
    subprocess.run([tools / "bin" / "tpchgen-cli", "parquet", "-q", "-s", str(scale), "-o", folder], check=True)
    some_lines = f"from '{folder}/lineitem.parquet' where l_orderkey % 3 = 0"
    duckdb.execute(f"""
        set enable_progress_bar = false;
        copy ({some_lines}) to '{folder}/lineitem.csv';
        copy (from '{folder}/orders.parquet') to '{folder}/orders.csv';
        copy (from '{folder}/orders.parquet') to '{folder}/orders.json';
        copy (from '{folder}/orders.parquet') to '{folder}/orders.csv.gz';
        copy (select *, l_suppkey % 8 as depot from '{folder}/lineitem.parquet' order by l_shipdate)
            to '{folder}/sales' (format parquet, partition_by depot, row_group_size 100000);
        copy (select *, strftime(l_shipdate, '%Y-%m') as month, l_shipdate + to_hours(l_partkey % 24) as shipped_at
            from '{folder}/lineitem.parquet') to '{folder}/shipments' (format parquet, partition_by month);
        copy (from '{folder}/orders.parquet')
            to '{folder}/orders_in_pieces' (format parquet, row_group_size 2048, row_groups_per_file 1)""")
    for file in list(folder.glob("sales/*/*.parquet")):
        for copy in range(1, _SALES_COPIES):
            os.link(file, file.with_stem(f"{file.stem}_{copy}"))
    extension = next(tools.rglob("tpch.duckdb_extension"))
    (folder / "queries.json").write_bytes(
        subprocess.check_output([tools / "bin" / "python", "-c", _PRINT_QUERIES, extension])
    )


def queries(folder: Path) -> list[str]:
    return json.loads((folder / "queries.json").read_text())


def checksum(written: Path) -> list[object]:
    """Of the rows in a folder of Parquet files, whatever their order."""
    return duckdb.sql(f"select count(*), sum(hash(t)) from '{written}/**/*.parquet' t").fetchall()
