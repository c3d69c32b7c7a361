"""Secrets in text and in settings. Every value here is made up."""

import base64
import gzip
import json
import re

import pytest

import obsdk
from support import cli
from support.logs import demo_lines

FORMS = [
    "password=X",
    "password = X failed",
    "-Ddb.pass=X -Dx=1",
    "spark.redis.auth=X",
    "OPENAI_KEY=X",
    "export PGPASSWORD='X'",
    "password=ab&X",
    "password=ab;X",
    "jdbc:mysql://db/x?password=ab&X&ssl=true",
    "jdbc:sqlserver://db;user=a;password={ab;X};encrypt=true",
    "password={a}} X}",
    "token: X",
    "db:\n  password:   X",
    "X-Api-Key: X",
    "Cookie: session=X",
    "sent Bearer X",
    "Authorization: Basic X",
    "(password,X)",
    "(spark.hadoop.fs.s3a.secret.key,X)",
    "('password', 'X')",
    '.option("password", "X")',
    '.option(\\"password\\", \\"X\\")',
    'conf.set("fs.azure.account.key.lake.dfs.core.windows.net", "X")',
    "['--password', 'X']",
    "[--api-token, X, --verbose]",
    "-password X",
    "os.environ['DB_PASSWORD'] = 'a X'",
    "{'clientSecret': 'a X'}",
    '{\\"password\\":\\"a X\\"}',
    '{"key": "db.password", "value": "X"}',
    "<name>fs.s3a.secret.key</name><value>X</value>",
    "<password>X</password>",
    'password="it\\"s X"',
    "password='cut short X",
    ":password => X",
    "CREATE USER ann IDENTIFIED BY 'X'",
    "alter user ann identified with sha2 by 'it''s X'",
    "ALTER USER ann IDENTIFIED BY X;",
    "login with password X failed",
    "the password is X",
    "-Dpass=X",
    "WITH PASSWORD = N'a X'",
    "password=***X",
    "mongodb://ann:12/X@host",
    "curl -u ann:X https://host",
    "mysql -u ann -pX orders",
    "mysqldump -p'a X' orders",
    "sshpass -p X ssh edge",
    "beeline -u jdbc:hive2://edge -n ann -p X",
    "redis-cli -h cache -a X",
    "sqlplus -s ann/X@orders",
    "db:\n  password:\n    X\n  user: ann",
    "token: >-\r\n  a\r\n  X",
    "- name: DB_PASSWORD\n  value: X",
    "EnvVar(name=DB_PASSWORD, value=X, valueFrom=null)",
    "select aes_encrypt(concat(a, b), 'Xabcdefgh')",
    "select id, 'a X' AS db_password",
    "get(url, auth=('ann', 'X'))",
    'HTTPBasicAuth(user, "X")',
    "docker login -u ann -p X registry",
    "keytool -list -storepass X",
    "url=jdbc%3Adb%3Fpassword%3DX",
    "-----BEGIN RSA PRIVATE KEY-----\nX\n-----END RSA PRIVATE KEY-----",
]


@pytest.mark.parametrize("secret", ["Summer#2024", "zq7Lm2xw"])
def test_every_form_is_hidden(secret):
    hidden = [obsdk.redact(form.replace("X", secret).replace(f"{secret}-Api", "X-Api")) for form in FORMS]
    assert [text for text in hidden if secret[:4] in text or secret[-4:] in text] == []
    assert [obsdk.redact(text) for text in hidden] == hidden


def test_what_surrounds_a_secret_stays():
    assert obsdk.redact("db?user=a&password=x&y&ssl=true (token=z), ok") == (
        "db?user=a&password=[redacted]&ssl=true (token=[redacted]), ok"
    )


def test_an_address_that_is_its_own_key_is_hidden():
    for start, key in [("hooks.slack.com/services/", "T01/B02/zq7Lm2xw"), ("f.example/run?code=", "zq7Lm2xw" * 5)]:
        assert obsdk.redact(f"POST https://{start}{key} failed") == f"POST https://{start}[redacted] failed"


def test_the_key_in_a_plan_is_hidden():
    assert obsdk.redact("Filter (api_key#3 = zq7Lm2xw)") == "Filter (api_key#3 = [redacted])"
    assert obsdk.redact("Project [id#1L, zq7Lm2xw AS password#12]") == "Project [id#1L, [redacted] AS password#12]"
    plan = "static_invoke(ExpressionImplUtils.aesEncrypt(cast(card#1 as binary), {}, GCM, DEFAULT))"
    assert obsdk.redact(plan.format("0x" + "7A" * 16)) == plan.format("[redacted]")


def test_plans_and_ordinary_messages_stay_readable():
    texts = [
        "Project [password#12, token#13L, api_key#4 AS secret#9]",
        "SortMergeJoin [token#1], [token#2], Inner, (user#5.token = token#3)",
        "HashAggregate(keys=[password#12], functions=[count(1)])",
        "PushedFilters: [IsNotNull(password)], ReadSchema: struct<password:string,token:bigint>",
        "select password, token from users",
        "Scan parquet hf_TransactionsDaily_2024_01",
        "Project [password#12 AS old_password#20, count(1) AS token#3, account.token AS token_count#4]",
        "select digest as password, 'bearer' as token_type from users",
        "insert into users (password, email) values (?, ?)",
        "Unexpected token: ) at line 3; Unrecognized token 'abc'",
        "Failed to renew token: Connection refused",
        "BadCredentialsException: Bad credentials",
        "password authentication failed for user ann",
        "Bearer token is missing",
        "Duplicate key: 17, partitionKey=eu, key=42",
        "ann (auth:SIMPLE) at TokenCache.java:121 on auth:8080",
        "Source: auth -> parse-token -> Sink: out",
        "merge pass=2, tokens=512, token.renewal.interval=100, password= user=ann",
        "/etc/passwd: No such file or directory",
        "Filter (password#1 = password#22), password is missing",
        "a row is identified by its id",
        "beeline -u jdbc:hive2://edge",
        "mysql -P3306 -p orders; mkdir -p out",
        "secret:\n  name: db\npassword:\nuser: ann\ntokens:\n  many",
        "Filter (token#1 = the), aes_encrypt(card#1, key#2, GCM, DEFAULT)",
        "http://host:8080/users/ann@example.org",
    ]
    assert [obsdk.redact(text) for text in texts] == texts


@pytest.mark.slow
@pytest.mark.parametrize(
    "piece", ["password", "token: a ", "key=", "pass=1 ", "://a:@", "secret ", "token\\", "sk-", "@", "' AS ", "auth=("]
)
def test_a_long_hostile_text_is_got_through(piece):
    assert obsdk.redact(piece * 20_000 + "\npassword=zq7Lm2xw").endswith("[redacted]")


def log_with(path, settings, name="orders", job=None):
    events = [json.loads(line) for line in demo_lines()]
    for event in events:
        if "App Name" in event:
            event["App Name"] = name
        event.get("Spark Properties", {}).update(settings)
        if event["Event"] == "SparkListenerJobStart":
            event["Properties"] |= job or {}
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


SETTINGS = {
    "spark.master": ("yarn", "yarn"),
    "spark.executor.memory": ("4g", "4g"),
    "spark.sql.files.maxPartitionBytes": ("134217728", "134217728"),
    "spark.myapp.retries": ("3", "3"),
    "spark.myapp.fast": ("true", "true"),
    "spark.myapp.table": ("orders", "[redacted]"),
    "spark.myapp.pin": ("4821", "[redacted]"),
    "spark.myapp.customer": ("48213377", "[redacted]"),
    "spark.redis.auth": ("1234", "[redacted]"),
    "spark.executorEnv.OPENAI_KEY": ("words", "[redacted]"),
    "spark.executor.extraJavaOptions": (
        "-Xmx3g -XX:+UseG1GC -Dthreads=4 -Ddb.pass=12 -Dother='a b' -javaagent:a.jar=b",
        "-Xmx3g -XX:+UseG1GC -Dthreads=4 -Ddb.pass=[redacted] -Dother=[redacted] [redacted]",
    ),
}


@pytest.mark.slow
def test_a_setting_is_shown_only_if_it_is_harmless_or_asked_for(tmp_path, monkeypatch):
    log = log_with(tmp_path / "log", {name: given for name, (given, _) in SETTINGS.items()})
    settings = obsdk.load(log).applications[0].settings
    assert {name: settings[name] for name in SETTINGS} == {name: shown for name, (_, shown) in SETTINGS.items()}
    monkeypatch.setenv("OBSDK_SHOW_SETTINGS", "x, spark.redis.auth")
    settings = obsdk.load(log, show_settings=["spark.myapp.t*", "*KEY"]).applications[0].settings
    asked = ("spark.myapp.table", "spark.redis.auth", "spark.executorEnv.OPENAI_KEY")
    assert [settings[name] for name in asked] == ["orders", "1234", "[redacted]"]
    sql = "select value from setting where name = 'spark.myapp.table'"
    assert "orders" in cli("query", sql, log, "--show-setting", "spark.myapp.table").stdout


@pytest.mark.slow
def test_a_hidden_credential_is_in_no_output_whichever_was_read_first(tmp_path):
    class Leaky(obsdk.Cause):
        kind = "leaky"
        seen: list[str]

        def words(self, app):
            return obsdk.Words("x", "y", [obsdk.Fix("set it to Summer#2024", settings={"a": "Summer#2024"})])

    class Plugin:
        @obsdk.hookimpl
        def obsdk_analyses(self):
            def run(app):
                yield Leaky(seen=["Summer#2024", "token=Wn5t"])
                app.notes.append("saw Summer#2024")

            return [obsdk.Analysis(name="mine", run=run, finds=(Leaky,))]

    job = {"spark.job.description": 'load Summer#2024 q8Zr"2mXv and zq7Lm2xw', "spark.sql.mine": "Xk29fjLq8w"}
    first = log_with(tmp_path / "a", {}, "orders Summer#2024 Xk29fjLq8w", job)
    settings = {"spark.redis.auth": "Summer#2024", "spark.db.pwd": 'q8Zr"2mXv', "spark.url": "db?password=zq7Lm2xw"}
    second = log_with(tmp_path / "b", settings)
    second.write_text(second.read_text().replace('"App ID": "', '"App ID": "later-'))
    trace = obsdk.load(first, second, plugins=[Plugin()])
    trace.export(file=tmp_path / "spans")
    trace.write_trace_events(tmp_path / "events")
    tables = [trace.query(f"from {table}") for table in ("application", "span", "setting", "finding")]
    outputs = [trace.analyze(), trace.analyze().to_json(), trace.html(), tables]
    outputs += [gzip.decompress(base64.b64decode(data)) for data in re.findall(r'"(H4sI[^"]+)"', trace.html())]
    outputs += [(tmp_path / name).read_bytes() for name in ("spans", "events")]
    text = "".join(map(str, outputs))
    assert [secret for secret in ("Summer#", "2mXv", "zq7Lm2xw", "Xk29fjLq8w", "Wn5t") if secret in text] == []
    assert "load [redacted] [redacted] and [redacted]" in text


def test_hidden_values_can_be_compared(tmp_path):
    one, same, other = (obsdk.load(log_with(tmp_path / "log", {"spark.db": value})).applications[0] for value in "aab")
    assert one.setting_digest("spark.db") == same.setting_digest("spark.db") != other.setting_digest("spark.db")
    masked = obsdk.load(log_with(tmp_path / "log", {"spark.db": "*********(redacted)"})).applications[0]
    assert masked.setting_digest("spark.db") is None


@pytest.mark.slow
def test_diff_hides_in_one_run_a_credential_that_only_the_other_sets(tmp_path):
    old = log_with(tmp_path / "old", {"spark.redis.auth": "Winter#2023"}, "orders Summer#2024")
    new = log_with(tmp_path / "new", {"spark.redis.auth": "Summer#2024"}, "orders Winter#2023")
    printed = cli("diff", old, new, "--json").stdout
    assert "#202" not in printed and "orders [redacted]" in printed


def test_rows_added_in_bulk_are_cleaned_and_their_ids_stay_apart(tmp_path):
    class Plugin:
        @obsdk.hookimpl(trylast=True)
        def obsdk_read(self, loader):
            (app,) = loader.applications
            app.create(
                obsdk.Table("mine", "", (obsdk.Column("span_id", "ID", ""), obsdk.Column("all", "VARCHAR[]", "")))
            )
            app.extend("mine", ("span_id", "all"), [("a token=Wn5t", ["b", "pwd=Wn5t"]), ("a token=Wn6t", None)])
            app.extend("span", ("id", "key"), [("a token=Wn5t", "5"), ("a token=Wn6t", "6")])

    trace = obsdk.load(log_with(tmp_path / "log", {}), plugins=[Plugin()])
    rows = trace.applications[0].sql('select key, "all", id from mine join span on id = span_id order by 1')
    assert [row[:2] for row in rows] == [("5", ["b", "pwd=[redacted]"]), ("6", None)] and "Wn" not in str(rows)


@pytest.mark.parametrize("spans", [3, 3000])
@pytest.mark.slow
def test_what_an_analysis_adds_or_learns_is_hidden_in_a_table_of_any_size(spans, tmp_path):
    def adds(app):
        app.extend("span", ("id", "name"), [("new", "db?password=zq7Lm2xw")])

    def learns(app):
        app.add_settings({"spark.db.password": "Xk29fjLq8w"})

    class Plugin:
        def __init__(self, run):
            self.run = run

        @obsdk.hookimpl(trylast=True)
        def obsdk_read(self, loader):
            loader.applications[0].extend("span", ("id", "name"), [(f"own:{n}", "Xk29fjLq8w") for n in range(spans)])

        @obsdk.hookimpl
        def obsdk_analyses(self):
            return [obsdk.Analysis(name="mine", run=self.run)]

    for run, id, name in ((adds, "new", "db?password=[redacted]"), (learns, "own:0", "[redacted]")):
        trace = obsdk.load(log_with(tmp_path / "log", {}), plugins=[Plugin(run)])
        assert trace.query("select name from span where id = ?", id) == [{"name": name}]


def test_a_credential_that_is_met_in_one_table_is_hidden_in_the_next(tmp_path):
    def adds(app):
        app.extend("thread", ("id", "name"), [("own", "db?password=Xk29fjLq8w")])
        app.extend("stream_operator", ("id", "name"), [("own", "to Xk29fjLq8w")])

    class Plugin:
        @obsdk.hookimpl
        def obsdk_analyses(self):
            return [obsdk.Analysis(name="mine", run=adds)]

    trace = obsdk.load(log_with(tmp_path / "log", {}), plugins=[Plugin()])
    assert trace.query("select name from stream_operator") == [{"name": "to [redacted]"}]


@pytest.mark.slow
def test_watch_hides_a_credential_that_a_stage_is_named_after(tmp_path):
    log = log_with(tmp_path / "log", {"spark.redis.auth": "Summer#2024"})
    log.write_text(log.read_text().replace('"Stage Name": "', '"Stage Name": "Summer#2024 '))
    windows = cli("watch", log, "--once", "--json").stdout
    assert ("[redacted]" in windows, "Summer#2024" in windows) == (True, False)
