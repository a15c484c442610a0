# Each case lists everything that fires, so it also shows that no other alert does.
# Samples are a minute apart.
rule_files: [../helm/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a planned pause and a long approval page nobody
    interval: 1m
    input_series:
      - &api {series: 'semel_role{job="semel",instance="a",role="api"}', values: 1x800}
      - &relay {series: 'semel_role{job="semel",instance="b",role="relay"}', values: 1x800}
      - &dispatcher {series: 'semel_role{job="semel",instance="c",role="dispatcher"}', values: 1x800}
      - &reconciler {series: 'semel_role{job="semel",instance="d",role="reconciler"}', values: 1x800}
      - {series: 'semel_tool_held{job="semel",tool="refund",cause="paused"}', values: 1x800}
      - {series: 'semel_oldest_age_seconds{job="semel",stage="paced"}', values: 0+60x800}
      - &lock {series: 'semel_oldest_age_seconds{job="semel",stage="lock"}', values: 0+60x800}
      - &unknown {series: 'semel_oldest_age_seconds{job="semel",stage="unknown"}', values: 0+60x800}
      - {series: 'semel_oldest_age_seconds{job="semel",stage="approval"}', values: 0+60x800}
      - {series: 'semel_oldest_age_seconds{job="semel",stage="running"}', values: 0+60x800}
    promql_expr_test:
      - {eval_time: 12h, expr: &firing 'count by (alertname, severity) (ALERTS{alertstate="firing"})', exp_samples: []}
      - {eval_time: 13h, expr: *firing, exp_samples: [{labels: '{alertname="SemelHeldTooLong",severity="warning"}', value: 1}]}

  - name: every process is gone
    interval: 1m
    input_series:
      - {series: 'semel_role{job="semel",role="api"}', values: 1x5 stale}
      - {series: 'semel_role{job="semel",role="relay"}', values: 1x5 stale}
      - {series: 'semel_role{job="semel",role="dispatcher"}', values: 1x5 stale}
      - {series: 'semel_role{job="semel",role="reconciler"}', values: 1x5 stale}
    promql_expr_test:
      - {eval_time: 7m, expr: *firing, exp_samples: []}
      - {eval_time: 8m, expr: *firing, exp_samples: [{labels: '{alertname="SemelDown",severity="critical"}', value: 1}]}

  - name: Postgres is away
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_database_up{job="semel",instance="a"}', values: 1x5 0x10}
      - {series: 'semel_database_up{job="semel",instance="b"}', values: 1x5 0x10}
    promql_expr_test:
      - {eval_time: 6m, expr: *firing, exp_samples: []}
      - {eval_time: 14m, expr: *firing, exp_samples: [{labels: '{alertname="SemelDatabaseUnreachable",severity="critical"}', value: 1}]}

  - name: the database has lost commits, and the dispatcher is not blamed
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_database_rewound{job="semel",instance="a"}', values: 0x4 1x10 0x5}
      - {series: 'semel_database_rewound{job="semel",instance="c"}', values: 0x4 1x10 0x5}
      - {series: 'semel_oldest_age_seconds{job="semel",stage="broker"}', values: 0x4 0+60x10 0x5}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - {eval_time: 5m, expr: *firing, exp_samples: &rewound [{labels: '{alertname="SemelDatabaseRewound",severity="critical"}', value: 1}]}
      - {eval_time: 15m, expr: *firing, exp_samples: *rewound}
      - {eval_time: 16m, expr: *firing, exp_samples: []}

  - name: NATS is away, and the relay and the dispatcher are not blamed
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_broker_up{job="semel",instance="b"}', values: 0x20}
      - {series: 'semel_broker_up{job="semel",instance="c"}', values: 0x20}
      - {series: 'semel_oldest_age_seconds{job="semel",stage="outbox"}', values: 0+60x20}
      - {series: 'semel_oldest_age_seconds{job="semel",stage="broker"}', values: 0+60x20}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing, exp_samples: [{labels: '{alertname="SemelBrokerUnreachable",severity="critical"}', value: 1}]}

  - name: one process has lost Postgres, and another NATS
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_database_up{job="semel",instance="a"}', values: 0x10}
      - {series: 'semel_database_up{job="semel",instance="b"}', values: 1x10}
      - {series: 'semel_broker_up{job="semel",instance="b"}', values: 1x10}
      - {series: 'semel_broker_up{job="semel",instance="c"}', values: 0x10}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - {eval_time: 5m, expr: *firing, exp_samples: [{labels: '{alertname="SemelProcessCutOff",severity="warning"}', value: 2}]}

  - name: the API stops
    interval: 1m
    input_series:
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_role{job="semel",instance="x",role="api"}', values: 1x5 stale _x8 1x5}
    promql_expr_test:
      - {eval_time: 6m, expr: *firing, exp_samples: []}
      - {eval_time: 7m, expr: *firing, exp_samples: [{labels: '{alertname="SemelAPIDown",severity="critical"}', value: 1}]}
      - {eval_time: 16m, expr: *firing, exp_samples: []}

  - name: the relay stops while work arrives, and comes back
    interval: 1m
    input_series:
      - *api
      - *dispatcher
      - *reconciler
      - {series: 'semel_role{job="semel",instance="x",role="relay"}', values: 1x5 stale _x8 1x5}
      - {series: 'semel_oldest_age_seconds{job="semel",stage="outbox"}', values: 0x5 60+60x8 0x5}
    promql_expr_test:
      - {eval_time: 6m, expr: *firing, exp_samples: []}
      - {eval_time: 7m, expr: *firing, exp_samples: [{labels: '{alertname="SemelRelayStalled",severity="critical"}', value: 1}]}
      - {eval_time: 14m, expr: *firing, exp_samples: [{labels: '{alertname="SemelRelayStalled",severity="critical"}', value: 1}]}
      - {eval_time: 16m, expr: *firing, exp_samples: []}
    alert_rule_test:
      - eval_time: 7m
        alertname: SemelRelayStalled
        exp_alerts:
          - exp_labels: {job: semel, severity: critical}
            exp_annotations:
              summary: Semel's relay is not publishing
              description: No process runs the relay. Intents are accepted and kept, but do not run, and results are not published.
              runbook_url: docs/runbook.md#semelrelaystalled

  - name: one of two relays stops
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_role{job="semel",instance="x",role="relay"}', values: 1x5 stale _x8 1x5}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}

  - name: one installation's relay does not stand in for another's
    interval: 1m
    input_series:
      - *api
      - *dispatcher
      - *reconciler
      - {series: 'semel_role{job="staging",role="api"}', values: 1x10}
      - {series: 'semel_role{job="staging",role="relay"}', values: 1x10}
      - {series: 'semel_role{job="staging",role="dispatcher"}', values: 1x10}
      - {series: 'semel_role{job="staging",role="reconciler"}', values: 1x10}
    promql_expr_test:
      - {eval_time: 5m, expr: *firing, exp_samples: [{labels: '{alertname="SemelRelayStalled",severity="critical"}', value: 1}]}

  - name: the relay runs, but publishes no work
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_oldest_age_seconds{job="semel",stage="outbox",instance="a"}', values: 0+60x10}
      - {series: 'semel_oldest_age_seconds{job="semel",stage="outbox",instance="b"}', values: 0+60x10}
    promql_expr_test:
      - {eval_time: 2m, expr: *firing, exp_samples: []}
      - {eval_time: 3m, expr: *firing, exp_samples: [{labels: '{alertname="SemelRelayStalled",severity="critical"}', value: 1}]}
    alert_rule_test:
      - eval_time: 3m
        alertname: SemelRelayStalled
        exp_alerts:
          - exp_labels: {job: semel, severity: critical}
            exp_annotations:
              summary: Semel's relay is not publishing
              description: Work has waited 3m 0s for a relay. Intents are accepted and kept, but do not run, and results are not published.
              runbook_url: docs/runbook.md#semelrelaystalled

  - name: the relay runs, but publishes no results
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_oldest_age_seconds{job="semel",stage="results"}', values: 0+60x10}
    promql_expr_test:
      - {eval_time: 3m, expr: *firing, exp_samples: [{labels: '{alertname="SemelRelayStalled",severity="critical"}', value: 1}]}

  - name: the dispatcher stops
    interval: 1m
    input_series:
      - *api
      - *relay
      - *reconciler
      - {series: 'semel_role{job="semel",instance="x",role="dispatcher"}', values: 1x5 stale _x8 1x5}
      - {series: 'semel_oldest_age_seconds{job="semel",stage="broker"}', values: 0x5 60+60x8 0x5}
    promql_expr_test:
      - {eval_time: 6m, expr: *firing, exp_samples: []}
      - {eval_time: 7m, expr: *firing, exp_samples: [{labels: '{alertname="SemelDispatcherStalled",severity="critical"}', value: 1}]}
      - {eval_time: 16m, expr: *firing, exp_samples: []}

  - name: the dispatcher runs, but makes no calls
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_oldest_age_seconds{job="semel",stage="broker"}', values: 0+60x30}
      - {series: 'semel_attempts_total{job="semel",tool="refund",outcome="succeeded"}', values: 70x30}
    promql_expr_test:
      - {eval_time: 3m, expr: *firing, exp_samples: []}
      - {eval_time: 4m, expr: *firing, exp_samples: [{labels: '{alertname="SemelDispatcherStalled",severity="critical"}', value: 1}]}
      - {eval_time: 30m, expr: *firing, exp_samples: [{labels: '{alertname="SemelDispatcherStalled",severity="critical"}', value: 1}]}

  - name: a long queue that moves pages nobody
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_oldest_age_seconds{job="semel",stage="broker"}', values: 0+60x30}
      - {series: 'semel_attempts_total{job="semel",tool="refund",outcome="succeeded"}', values: 0+900x30}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing, exp_samples: []}
      - {eval_time: 16m, expr: *firing, exp_samples: [{labels: '{alertname="SemelDispatcherBehind",severity="warning"}', value: 1}]}

  - name: the reconciler stops
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - {series: 'semel_role{job="semel",instance="x",role="reconciler"}', values: 1x5 stale _x8 1x5}
      - {series: 'semel_oldest_age_seconds{job="semel",stage="audit"}', values: 0x5 60+60x8 0x5}
    promql_expr_test:
      - {eval_time: 6m, expr: *firing, exp_samples: []}
      - {eval_time: 7m, expr: *firing, exp_samples: [{labels: '{alertname="SemelReconcilerStalled",severity="critical"}', value: 1}]}
      - {eval_time: 16m, expr: *firing, exp_samples: []}

  - name: the reconciler runs, but seals nothing
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_oldest_age_seconds{job="semel",stage="audit"}', values: 0+60x10}
    promql_expr_test:
      - {eval_time: 3m, expr: *firing, exp_samples: []}
      - {eval_time: 4m, expr: *firing, exp_samples: [{labels: '{alertname="SemelReconcilerStalled",severity="critical"}', value: 1}]}

  - name: a transaction stays open
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_oldest_transaction_age_seconds{job="semel"}', values: 0+60x30}
    promql_expr_test:
      - {eval_time: 20m, expr: *firing, exp_samples: []}
      - {eval_time: 21m, expr: *firing, exp_samples: [{labels: '{alertname="SemelLongTransaction",severity="warning"}', value: 1}]}

  - name: a double effect counts once, however many processes export it
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_double_effects_total{job="semel",instance="a",tool="refund"}', values: 4x5 5x80}
      - {series: 'semel_double_effects_total{job="semel",instance="b",tool="refund"}', values: 4x5 5x80}
    promql_expr_test:
      - {eval_time: 5m, expr: *firing, exp_samples: []}
      - {eval_time: 6m, expr: *firing, exp_samples: [{labels: '{alertname="SemelDoubleEffect",severity="critical"}', value: 1}]}
      - {eval_time: 70m, expr: *firing, exp_samples: []}
    alert_rule_test:
      - eval_time: 6m
        alertname: SemelDoubleEffect
        exp_alerts:
          - exp_labels: {job: semel, severity: critical, tool: refund}
            exp_annotations:
              summary: An intent took effect more than once
              description: 1 intent(s) of refund acted more than once in the last hour.
              runbook_url: docs/runbook.md#semeldoubleeffect

  - name: a double effect between one process and its replacement is seen
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_double_effects_total{job="semel",instance="old",tool="refund"}', values: 4x5 stale}
      - {series: 'semel_double_effects_total{job="semel",instance="new",tool="refund"}', values: _x7 5x10}
    promql_expr_test:
      - {eval_time: 8m, expr: *firing, exp_samples: [{labels: '{alertname="SemelDoubleEffect",severity="critical"}', value: 1}]}

  - name: old double effects do not page after a restart, or a restore
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_double_effects_total{job="semel",instance="old",tool="refund"}', values: 4x5 stale}
      - {series: 'semel_double_effects_total{job="semel",instance="new",tool="refund"}', values: _x7 4x5 3x5}
    promql_expr_test:
      - {eval_time: 8m, expr: *firing, exp_samples: []}
      - {eval_time: 15m, expr: *firing, exp_samples: []}

  - name: sixty unknowns need a person, and two processes do not make them 120
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - *unknown
      - {series: 'semel_depth{job="semel",instance="a",stage="escalated"}', values: 0x5 60x50}
      - {series: 'semel_depth{job="semel",instance="b",stage="escalated"}', values: 0x5 60x50}
    promql_expr_test:
      - {eval_time: 6m, expr: *firing, exp_samples: []}
      - {eval_time: 7m, expr: *firing, exp_samples: [{labels: '{alertname="SemelUnknownsNeedPerson",severity="warning"}', value: 1}]}
      - {eval_time: 50m, expr: *firing, exp_samples: [{labels: '{alertname="SemelUnknownsNeedPerson",severity="warning"}', value: 1}]}

  - name: an outage leaves 4,000 unknowns
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_depth{job="semel",instance="a",stage="escalated"}', values: 4000x10 0x5}
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="SemelUnknownsNeedPerson",severity="warning"}', value: 1}
          - {labels: '{alertname="SemelUnknownsPilingUp",severity="critical"}', value: 1}
      - {eval_time: 11m, expr: *firing, exp_samples: []}

  - name: an unknown is neither settled nor escalated
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - *unknown
      - {series: 'semel_depth{job="semel",instance="a",stage="escalated"}', values: 0x50}
    promql_expr_test:
      - {eval_time: 35m, expr: *firing, exp_samples: []}
      - {eval_time: 36m, expr: *firing, exp_samples: [{labels: '{alertname="SemelReconciliationSlow",severity="warning"}', value: 1}]}

  - name: a lock is not released
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - *lock
    promql_expr_test:
      - {eval_time: 65m, expr: *firing, exp_samples: []}
      - {eval_time: 66m, expr: *firing, exp_samples: [{labels: '{alertname="SemelLockQueueStuck",severity="warning"}', value: 1}]}

  - name: a provider fails, and the operator pauses its tool
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_tool_held{job="semel",tool="refund",cause="outage"}', values: 1x30}
      - {series: 'semel_tool_held{job="semel",tool="refund",cause="paused"}', values: 0x10 1x20}
      - {series: 'semel_attempts_total{job="semel",tool="refund",outcome="deferred"}', values: 0+1x10 10x20}
    promql_expr_test:
      - {eval_time: 5m, expr: *firing, exp_samples: []}
      - {eval_time: 6m, expr: *firing, exp_samples: [{labels: '{alertname="SemelProviderDown",severity="critical"}', value: 1}]}
      - {eval_time: 15m, expr: *firing, exp_samples: []}

  - name: one tenant's pause does not hide an outage
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_tool_held{job="semel",tool="refund",cause="outage"}', values: 1x30}
      - {series: 'semel_tool_held{job="semel",tool="refund",cause="paused"}', values: 1x30}
      - {series: 'semel_attempts_total{job="semel",tool="refund",outcome="deferred"}', values: 0+1x30}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: [{labels: '{alertname="SemelProviderDown",severity="critical"}', value: 1}]}

  - name: an outage that holds nothing pages nobody
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_tool_held{job="semel",tool="refund",cause="outage"}', values: 1x30}
      - {series: 'semel_attempts_total{job="semel",tool="refund",outcome="deferred"}', values: 0 5x30}
    promql_expr_test:
      - {eval_time: 6m, expr: *firing, exp_samples: []}

  - name: credentials are refused, and more than once
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_attempts_total{job="semel",tool="refund",outcome="unauthorized"}', values: 0 1x20 3+2x5}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: []}
      - {eval_time: 23m, expr: *firing, exp_samples: [{labels: '{alertname="SemelCredentialsRefused",severity="warning"}', value: 1}]}

  - name: a tenth of the calls end in doubt
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_attempts_total{job="semel",tool="refund",outcome="succeeded"}', values: 0+90x20}
      - {series: 'semel_attempts_total{job="semel",tool="refund",outcome="in_doubt"}', values: 0+6x20}
      - {series: 'semel_attempts_total{job="semel",tool="refund",outcome="lapsed"}', values: 0+4x20}
    promql_expr_test:
      - {eval_time: 5m, expr: *firing, exp_samples: []}
      - {eval_time: 6m, expr: *firing, exp_samples: [{labels: '{alertname="SemelCallsInDoubt",severity="warning"}', value: 1}]}
    alert_rule_test:
      - eval_time: 6m
        alertname: SemelCallsInDoubt
        exp_alerts:
          - exp_labels: {job: semel, severity: warning, tool: refund}
            exp_annotations:
              summary: Many calls end in doubt
              description: 10% of the attempts of refund in 15 minutes ended in doubt.
              runbook_url: docs/runbook.md#semelcallsindoubt

  - name: most calls are refused
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_attempts_total{job="semel",tool="refund",outcome="succeeded"}', values: 0+5x20}
      - {series: 'semel_attempts_total{job="semel",tool="refund",outcome="refused"}', values: 0+20x20}
    promql_expr_test:
      - {eval_time: 6m, expr: *firing, exp_samples: [{labels: '{alertname="SemelCallsRefused",severity="warning"}', value: 1}]}

  - name: a busy tool's few failures, and a quiet tool's only ones, are no alert
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_attempts_total{job="semel",tool="refund",outcome="succeeded"}', values: 0+1000x30}
      - {series: 'semel_attempts_total{job="semel",tool="refund",outcome="in_doubt"}', values: 0+10x30}
      - {series: 'semel_attempts_total{job="semel",tool="refund",outcome="refused"}', values: 0+100x30}
      - {series: 'semel_attempts_total{job="semel",tool="email",outcome="in_doubt"}', values: 0 3x30}
      - {series: 'semel_attempts_total{job="semel",tool="email",outcome="refused"}', values: 0 4x30}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: []}

  - name: a duplicate comes from another source
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_cross_source_duplicates_total{job="semel",tool="refund"}', values: 0x5 1x80}
      - {series: 'semel_duplicates_total{job="semel",tool="refund"}', values: 0+100x80}
    promql_expr_test:
      - {eval_time: 5m, expr: *firing, exp_samples: []}
      - {eval_time: 6m, expr: *firing, exp_samples: [{labels: '{alertname="SemelCrossSourceDuplicates",severity="warning"}', value: 1}]}
      - {eval_time: 70m, expr: *firing, exp_samples: []}

  - name: keys are reused, through the API and through SQL
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_conflicts_total{job="semel",tool="refund"}', values: 0+2x20}
      - {series: 'semel_sql_conflicts_total{job="semel"}', values: 0+1x20}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - {eval_time: 5m, expr: *firing, exp_samples: [{labels: '{alertname="SemelKeyConflicts",severity="warning"}', value: 1}]}
      - {eval_time: 10m, expr: *firing, exp_samples: [{labels: '{alertname="SemelKeyConflicts",severity="warning"}', value: 2}]}

  - name: a consumer and a webhook stop taking results
    interval: 1m
    input_series:
      - *api
      - *relay
      - *dispatcher
      - *reconciler
      - {series: 'semel_oldest_age_seconds{job="semel",stage="consumers"}', values: 0+60x30}
      - {series: 'semel_oldest_age_seconds{job="semel",stage="webhooks"}', values: 0+60x30}
    promql_expr_test:
      - {eval_time: 20m, expr: *firing, exp_samples: []}
      - eval_time: 21m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="SemelConsumerBehind",severity="warning"}', value: 1}
          - {labels: '{alertname="SemelWebhooksBehind",severity="warning"}', value: 1}
