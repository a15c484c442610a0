# A refund tool. Check it with: PAY_TOKEN=... semel check --config examples/semel.yaml
lease: 15s
tools:
  refund:
    description: Refund an invoice, in cents.
    effect: keyed # provider_key goes out as Idempotency-Key
    timeout: 30s
    retry: {attempts: 3, backoff: 1s}
    schema:
      type: object
      required: [invoice, amount]
      properties:
        invoice: {type: string}
        amount: {type: integer, minimum: 1}
        reason: {type: string}
    http: # POSTs args as JSON by default
      url: https://pay.example/invoices/{args.invoice}/refunds
      headers: {Authorization: "Bearer ${PAY_TOKEN}"}
    lock: invoice:{args.invoice}
    ignore: [reason]
    unique: {fields: [invoice], within: 24h}
    probe: # GET by default, with the tool's headers on the same host
      after: 30s # 200 is present, 404 absent
      http: {url: "https://pay.example/refunds/{provider_key}"}
    policy:
      - {name: large, when: args.amount > 50000, then: approve}
    limits: {concurrency: 20, per_tenant: {rate: 50/s}}
