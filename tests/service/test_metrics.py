from tests.harness import serving


def test_the_metrics_count_what_happened(odd_folder):
    with serving(odd_folder) as client:
        client.generate(prompt="abc", max_tokens=30, n=2)
        client.events(prompt="ab", max_tokens=10)
        client.refusal("/generate", prompt="☃")
        client.get("/a-clients-own-text")
        assert client.metric("requests_total", route="/generate", status="200") == 2
        assert client.metric("requests_total", route="/generate", status="422") == 1
        assert client.metric("request_duration_seconds_count", route="/generate") == 3
        assert (client.metric("prompt_tokens_total"), client.metric("generated_tokens_total")) == (5, 70)
        for name in ("queue_duration", "time_to_first_token", "time_per_output_token"):
            assert client.metric(f"{name}_seconds_bucket", le="60.0") == 2
        assert client.metric("model_info", name="odd", backend="kernel") == 1
        text = client.get("/metrics").text
        assert "python_info" in text and "own-text" not in text
