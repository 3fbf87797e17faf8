# For `promtool test rules`. A check with no `exp_alerts` expects silence.
rule_files: [rules.yaml]
tests:
  - name: one replica goes, then the other, and another namespace's does not hide it
    interval: 1m
    input_series:
      - {series: 'headway_model_ready{namespace="headway", model="m", pod="a"}', values: 1x4 0x30 stale}
      - {series: 'headway_model_ready{namespace="headway", model="m", pod="b"}', values: 1x24 stale}
      - {series: 'headway_model_ready{namespace="staging", model="m", pod="c"}', values: 1x45}
    alert_rule_test:
      - {alertname: HeadwayModelNotReady, eval_time: 19m}
      - alertname: HeadwayModelNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: headway, model: m, pod: a}
            exp_annotations: {summary: m on a is not ready.}
      - {alertname: HeadwayDown, eval_time: 26m}
      - alertname: HeadwayDown
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: headway}
            exp_annotations: {summary: No replica has a model that is ready.}
      - alertname: HeadwayDown
        eval_time: 37m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: headway}
            exp_annotations: {summary: No replica has a model that is ready.}

  - name: a pod is replaced by one with the same weights, and that by one with others
    interval: 1m
    input_series:
      - {series: 'headway_model_info{model="m", revision="1", pod="a"}', values: 1x9 stale}
      - {series: 'headway_model_info{model="m", revision="1", pod="b"}', values: _x5 1x14 stale}
      - {series: 'headway_model_info{model="m", revision="2", pod="c"}', values: _x25 1x70}
      - {series: 'headway_model_info{model="n", revision="3", pod="d"}', values: 1x95}
    alert_rule_test:
      - {alertname: HeadwayWeightsChanged, eval_time: 24m}
      - alertname: HeadwayWeightsChanged
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations: {summary: m has been loaded with 2 different weights within an hour.}
      - {alertname: HeadwayWeightsChanged, eval_time: 90m}

  - name: golden checks fail once on one replica, and stop on another
    interval: 1m
    input_series:
      - {series: 'headway_golden_passed{model="m", pod="a"}', values: 1 1 0 1}
      - {series: 'headway_golden_age_seconds{model="m", pod="b"}', values: 0+60x40}
    alert_rule_test:
      - alertname: HeadwayGoldenFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, model: m, pod: a}
            exp_annotations: {summary: m on a fails its golden check.}
      - {alertname: HeadwayGoldenFailed, eval_time: 3m}
      - {alertname: HeadwayGoldenStale, eval_time: 30m}
      - alertname: HeadwayGoldenStale
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, model: m, pod: b}
            exp_annotations: {summary: m on b has had no golden check for half an hour.}

  - name: a tenth of one model's answers are slow, and a fiftieth of another's
    interval: 1m
    input_series:
      - {series: 'headway_stage_seconds_bucket{model="m", stage="total", le="2.5"}', values: 0+90x20}
      - {series: 'headway_stage_seconds_bucket{model="m", stage="total", le="5.0"}', values: 0+100x20}
      - {series: 'headway_stage_seconds_bucket{model="m", stage="total", le="+Inf"}', values: 0+100x20}
      - {series: 'headway_stage_seconds_bucket{model="n", stage="total", le="2.5"}', values: 0+98x20}
      - {series: 'headway_stage_seconds_bucket{model="n", stage="total", le="5.0"}', values: 0+100x20}
      - {series: 'headway_stage_seconds_bucket{model="n", stage="total", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - {alertname: HeadwaySlow, eval_time: 9m}
      - alertname: HeadwaySlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations: {summary: One answer in twenty from m takes over 2.5 s.}

  - name: memory grows past one pod's budget, and another has a larger one
    interval: 1m
    input_series:
      - {series: 'headway_vram_reserved_bytes{device="cuda:0", pod="a"}', values: 12500000000x9 16000000000x9}
      - {series: 'headway_memory_budget_bytes{device="cuda:0", pod="a"}', values: 12000000000x19}
      - {series: 'headway_vram_reserved_bytes{device="cuda:0", pod="b"}', values: 40000000000x19}
      - {series: 'headway_memory_budget_bytes{device="cuda:0", pod="b"}', values: 40000000000x19}
    alert_rule_test:
      - {alertname: HeadwayVramHigh, eval_time: 14m}
      - alertname: HeadwayVramHigh
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, device: "cuda:0", pod: a}
            exp_annotations: {summary: a holds more GPU memory than its budget allows.}

  - name: refusals and errors rise, and probes neither dilute nor add to them
    interval: 1m
    input_series:
      - {series: 'headway_requests_total{route="/health", status="200"}', values: 0+10000x40}
      - {series: 'headway_requests_total{route="/progress", status="200"}', values: 0+1000x40}
      - {series: 'headway_requests_total{route="/progress", status="429"}', values: 0+40x20 880+80x19}
      - {series: 'headway_requests_total{route="/progress", status="500"}', values: 0+5x40}
      - {series: 'headway_requests_total{route="/progress", status="503"}', values: 0x20 15+15x19}
      - {series: 'headway_requests_total{route="/health", status="503"}', values: 0+1000x40}
    alert_rule_test:
      - {alertname: HeadwayRefusing, eval_time: 20m}
      - {alertname: HeadwayErrors, eval_time: 20m}
      - alertname: HeadwayRefusing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Over 5% of requests are refused for lack of room.}
      - alertname: HeadwayErrors
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Over 1% of requests fail in the server.}
