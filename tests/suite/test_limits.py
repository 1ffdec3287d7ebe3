"""Input past a stated limit gets a quick refusal."""

import gzip
import zipfile

from PIL import Image

import warm


def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    base = "models: {m: {use: mlp}}\nthreats: {t: {norm: linf, eps: 0.1}}\n"
    digits, ten = "data: digits\n" + base, list(range(1, 11))
    lists = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
    merges = "".join(
        f"a{n + 1}: &a{n + 1} {{<<: [{', '.join([f'*a{n}'] * 9)}]}}\n" for n in range(12)
    )
    (tmp_path / "huge" / "0").mkdir(parents=True)
    Image.new("1", (10_000, 9_000)).save(tmp_path / "huge" / "0" / "a.png")
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x_test.npy", bytes(1000))
        archive.filelist[0].file_size = 2**36
    with zipfile.ZipFile(tmp_path / "dense.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x_test.npy", bytes(1000))
        archive.filelist[0].file_size = 2**31
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(2**24)) * 200)
    many_budgets = digits.replace("0.1", "{from: 0.001, to: 0.999, step: 0.001}")
    sweep = "attacks: {pgd: {grid: {steps: %s}}}"
    cases = {
        "512 KiB": "# " + "x" * 2**20,
        "nested 30 deep": "a: " + "[" * 3000 + "]" * 3000,
        "aliases expanded": "a0: &a0 [x]\n" + lists,
        "100,000 values": "a0: &a0 {x: 1}\n" + merges,
        "1,000 combinations": digits
        + f"attacks: {{pgd: {{grid: {dict.fromkeys('abcdefghi', ten)}}}}}",
        "1,000 budgets": digits.replace("0.1", "{from: 0, to: 1, step: 1e-12}"),
        "4,096 pixels": "data: {use: digits, size: 50000}\n" + base,
        "limit is 100,000": many_budgets + sweep % list(range(1, 200)),
        "limit is 50,000,000": many_budgets + sweep % list(range(1, 99)),
        "80,000,000 pixels": "data: {use: folder, path: huge}\n" + base,
        "would unpack to": "data: {use: npz, path: bomb.npz}\n" + base,
        "200 times": "data: {use: npz, path: dense.npz}\n" + base,
        "limit of 1 GiB": "data: {use: mnist, root: .}\n" + base,
    }
    for place, text in enumerate(cases.values()):
        (tmp_path / f"{place}.yaml").write_text(text)
    program = f"""
import resource, harness.runner
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**31,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
for place in range({len(cases)}):
    try:
        harness.check(f"{{place}}.yaml", device="cpu")
    except harness.InputError as error:
        print(error)
"""
    said = warm.output_of("-c", program, cwd=tmp_path)
    for words, line in zip(cases, said.splitlines(), strict=True):
        assert words in line
