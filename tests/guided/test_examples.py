import ast
import random
import sqlite3
from contextlib import closing
from pathlib import Path

from support.guides import compile_guide, random_text
from support.languages import assert_language

import maskwright as mw

FOLDER = Path(__file__).parents[2] / "examples/grammars"
SQL = mw.Grammar((FOLDER / "sql.gbnf").read_text())
ARITHMETIC = mw.Grammar((FOLDER / "arithmetic.lark").read_text())


def test_sqlite_runs_whatever_the_sql_grammar_allows():
    guide, rng = compile_guide(SQL), random.Random(0)
    queries = {random_text(guide, rng, budget=300) for _ in range(200)}
    assert any("HAVING" in query for query in queries)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(SQL.text.splitlines()[1].lstrip("# "))
        database.execute("INSERT INTO employees VALUES (1, 'Ada', 'Research', 90000, 36)")
        for query in queries:
            database.execute(query).fetchall()


def test_sql():
    valid = [
        "SELECT name FROM employees WHERE salary > (SELECT AVG(salary) FROM employees) AND name != 'O''Neil';",
        "SELECT department, COUNT(*) FROM employees GROUP BY department ORDER BY COUNT(*) DESC LIMIT 3;",
    ]
    assert_language(SQL, valid, ["SELECT email FROM employees;", "DROP TABLE employees;"])


def test_python_parses_whatever_the_arithmetic_grammar_allows():
    guide, rng = compile_guide(ARITHMETIC), random.Random(0)
    trees = [ast.parse(random_text(guide, rng), mode="eval").body for _ in range(200)]
    assert {type(tree) for tree in trees} == {ast.BinOp, ast.UnaryOp, ast.Constant}


def test_arithmetic():
    assert_language(ARITHMETIC, ["2 * (3 + 4.5) - 1", "-(-7)"], ["2 +", "(1", "007"])
