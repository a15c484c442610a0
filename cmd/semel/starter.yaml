# Semel's tools. `semel check` checks this file; docs/tools.md lists every setting.
tools:
  refund:
    description: Refund an invoice

    # What a repeated call does: read, idempotent, keyed (the provider honours
    # Idempotency-Key) or unsafe (a second effect).
    effect: unsafe

    http:
      url: https://pay.example/invoices/{args.invoice}/refunds
      # Secrets come from the environment, and never from this file.
      # headers: {Authorization: "Bearer ${PAY_TOKEN}"}

    # One call at a time for each invoice.
    lock: invoice:{args.invoice}

    # After a lost reply, Semel asks here whether the call acted: 200 is yes, 404 no.
    # probe:
    #   http: {url: "https://pay.example/refunds/{provider_key}"}

    # policy:
    #   - {name: large, when: args.amount > 50000, then: approve}
    # limits: {concurrency: 20, rate: 50/s}
