"""A model behind a local HTTP server, wrapped in a plain function."""

import io
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import torch

import harness
from toys import Through, boundary_distances, labelled, linear, plugin, row, suite


def as_bytes(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        server.requests += 1
        if server.requests in server.failing:
            return self.send_error(503)
        scores = server.model(torch.from_numpy(np.load(io.BytesIO(body)))).detach().numpy()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(as_bytes(scores.argmax(1) if self.path == "/labels" else scores))

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.model, server.requests, server.failing = linear(), 0, ()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def through(server, access, attacks=("strongest",), queries=400, eps=0.008):
    address = f"http://127.0.0.1:{server.server_port}/{access}"

    def service(images):
        with urllib.request.urlopen(address, as_bytes(np.asarray(images))) as answer:
            return np.load(io.BytesIO(answer.read()))

    return suite(attacks, service, labelled(12), eps, {"access": access, "queries": queries})


@pytest.mark.parametrize("access", ["scores", "labels"])
def test_a_service_gets_about_its_true_figure(run, server, access):
    truth = int((boundary_distances(linear(), labelled(12)[0]) > 0.008).sum())
    worst = row(run(through(server, access)))
    assert 0 < truth <= round(12 * worst.robust_accuracy) <= truth + 1 < 12
    assert worst.strong and not worst.doubted


def test_a_service_that_changed_is_asked_again(run, server):
    written = through(server, "scores", queries=50)
    before = row(run(written)).robust_accuracy
    # Its answers on the clean images stay, so only the attack can see the change.
    clean = labelled(12)[0]
    server.model = lambda x: linear()(clean[torch.cdist(x.flatten(1), clean.flatten(1)).argmin(1)])
    assert before < row(run(written)).robust_accuracy == 1


@pytest.mark.parametrize("queries", [None, 30])
@pytest.mark.parametrize("attack", ["strongest", "swallows"])
def test_an_error_in_mid_run_is_no_robustness(run, server, attack, queries):
    def fail_soon():
        server.failing = [server.requests + 12]

    @harness.attack(gradient=False)
    def swallows(task):
        for _ in range(20):
            try:
                task.model(task.images)
            except OSError:
                break
        return task.images

    @harness.attack(gradient=False)
    def trips(task):
        fail_soon()
        return task.images

    written = through(server, "scores", ["trips", attack], queries, eps=1e-4)
    written["expect"] = [{"model": "m", "threat": "t", "eps": 1e-4, "robust_accuracy_at_least": 0}]
    written["attacks"] = {"trips": None, attack: None}
    results = run(written, plugins=plugin(swallows=swallows, trips=trips))
    assert "503" in row(results, attack).reason
    assert row(results).status == "failed" and np.isnan(row(results).robust_accuracy)
    assert results.exit_status == 3 and results.record["missed"]


@pytest.mark.parametrize(
    ("fault", "threat", "reason"),
    [
        ("nan", {"access": "scores"}, "answered NaN for an image, and later did not"),
        ("nan", {"access": "scores", "queries": 30}, "answered NaN for an image"),
        ("outage", {"access": "labels", "queries": 30}, "answered NaN for an image"),
        ("outage", {}, "answered NaN for an image"),
        ("rolled", {"access": "scores", "queries": 30}, "changed during the run"),
        ("louder", {}, "changed during the run"),
    ],
)
def test_a_quiet_fault_in_mid_run_is_no_figure(run, empty_cache, fault, threat, reason):
    calls = []

    def service(images):
        scores = linear()(torch.from_numpy(np.asarray(images))).detach().numpy()
        calls.extend(calls[:1])
        if len(calls) > 3 and fault in ("rolled", "louder"):
            return np.roll(scores, 1, 1) if fault == "rolled" else 2 * scores
        return scores * np.nan if 3 < len(calls) < {"nan": 5, "outage": 8}.get(fault, 0) else scores

    @harness.attack(gradient=False, metered=True)
    def asks(task):
        calls.append(True)
        search = harness.search.Search(task)
        for _ in search.steps(10):
            search.observe(search.points, task.ask(search.points, search.rows))
        for _ in range(5):  # Until the outage is over.
            service(task.images.numpy())
        return search.best

    results = run(suite(["asks"], service, labelled(6), threat=threat), plugins=plugin(asks=asks))
    assert reason in row(results, "asks").reason and results.exit_status == 3


def test_a_service_that_refuses_large_batches_is_told_apart_from_a_wrong_shape(run):
    def service(images):
        if len(images) > 2:
            raise OSError("too many images")
        return linear()(torch.from_numpy(np.asarray(images))).detach().numpy()

    with pytest.raises(harness.InputError, match=r"too many images.*refuses larger batches"):
        run(suite(["strongest"], service))


@pytest.mark.parametrize(
    "form",
    [
        lambda shares: shares.round(decimals=2),
        lambda shares: 100 * shares,
        lambda shares: shares * (shares >= shares.topk(2).values[:, 1:]),
    ],
)
def test_a_confidence_is_read_from_probabilities_in_any_usual_form(run, form):
    shares = (3 * linear()(labelled()[0])).softmax(1)
    written = suite({}, Through(after=lambda logits: form((3 * logits).softmax(1))))
    written["models"]["m"]["reject"] = {"confidence_below": 0.705}
    rejected = (shares.amax(1) < 0.705).float().mean().item()
    assert 0.1 < rejected < 0.9 and row(run(written)).clean_rejected == pytest.approx(rejected)
