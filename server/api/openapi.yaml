openapi: 3.0.3
info:
  title: idem key API
  version: "1"
  description: |
    Runs a piece of work once per key, from any language. Claim the key, do the work
    while sending heartbeats, and finish with a verdict. Every call is safe to repeat,
    and any instance serves any call.
security:
  - bearer: []
paths:
  /v1/claims:
    post:
      operationId: claim
      summary: Claim a key, or get the answer that it already has
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Claim"}
      responses:
        "201":
          description: The claim is yours. Do the work.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Grant"}
        "200":
          description: The key has run. Replay this answer.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Answer"}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "410": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "422": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /v1/claims/{id}/heartbeat:
    parameters:
      - $ref: "#/components/parameters/ID"
    post:
      operationId: heartbeat
      summary: Start the claim's TTL again
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Heartbeat"}
      responses:
        "200":
          description: The claim is still yours.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [id]
                properties:
                  id: {$ref: "#/components/schemas/ID"}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Problem"}
        "404": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "422": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /v1/claims/{id}/finish:
    parameters:
      - $ref: "#/components/parameters/ID"
    post:
      operationId: finish
      summary: Say how the attempt ended
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Finish"}
      responses:
        "200":
          description: The key's state, and its status if it is finished. A record that was finished already stays as it was.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Answer"}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Problem"}
        "404": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "422": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /v1/claims/{id}/steps/{name}:
    parameters:
      - $ref: "#/components/parameters/ID"
      - $ref: "#/components/parameters/Name"
    post:
      operationId: beginStep
      summary: Begin a flow's step, or get the result that it already has
      description: OUTCOME_UNKNOWN with a step_id means that the step is in doubt.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/BeginStep"}
      responses:
        "201":
          description: The step is begun. Run it.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/StepAnswer"}
        "200":
          description: The step has run. Go on with its result.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/StepAnswer"}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Problem"}
        "404": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "422": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /v1/claims/{id}/steps/{name}/finish:
    parameters:
      - $ref: "#/components/parameters/ID"
      - $ref: "#/components/parameters/Name"
    post:
      operationId: finishStep
      summary: Say how a step ended, or what a look-up found about one in doubt
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/FinishStep"}
      responses:
        "200":
          description: The verdict is stored. A step that had a result already keeps it.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/StepAnswer"}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Problem"}
        "404": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "422": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /v1/flows/{name}/resume:
    parameters:
      - $ref: "#/components/parameters/Name"
    post:
      operationId: resume
      summary: Take over one unfinished flow that is due
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Resume"}
      responses:
        "201":
          description: The flow is yours. Run it from its start.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Resumed"}
        "204":
          description: None of this bearer's flows of that name is due.
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "422": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /v1/status:
    get:
      operationId: status
      summary: Say where a key stands
      parameters:
        - {name: endpoint, in: query, required: true, schema: {type: string}}
        - {name: key, in: query, required: true, schema: {type: string}}
        - {name: tenant, in: query, schema: {$ref: "#/components/schemas/Tenant"}}
      responses:
        "200":
          description: Where the key stands.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Standing"}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "422": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /v1/cancel:
    post:
      operationId: cancel
      summary: Make a free key CANCELLED for good, and leave any other as it is
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [endpoint, key]
              properties:
                endpoint: {type: string}
                key: {type: string}
                tenant: {$ref: "#/components/schemas/Tenant"}
      responses:
        "200":
          description: Where the key stands.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Standing"}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "422": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /v1/keys/{id}:
    parameters:
      - $ref: "#/components/parameters/ID"
    get:
      operationId: getKey
      summary: Read a record
      responses:
        "200":
          description: The record.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Record"}
        "401": {$ref: "#/components/responses/Problem"}
        "404": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
components:
  securitySchemes:
    bearer:
      type: http
      scheme: bearer
      description: A token from the server's token file. It fixes the tenant.
  parameters:
    ID:
      name: id
      in: path
      required: true
      schema: {$ref: "#/components/schemas/ID"}
    Name:
      name: name
      in: path
      required: true
      schema: {$ref: "#/components/schemas/Name"}
  responses:
    Problem:
      description: An error. Its code tells which, and its detail what to do next.
      headers:
        Retry-After:
          description: Seconds to wait before the same call is repeated.
          schema: {type: integer}
        Stripe-Should-Retry:
          description: Whether the same call may get another answer later.
          required: true
          schema: {type: boolean}
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
  schemas:
    ID:
      description: The record's id. Pass it to the payment provider as its idempotency key.
      type: string
      pattern: "^[0-9a-f]{64}$"
    Fence:
      description: Numbers the attempt. A later attempt at the same key has a higher one.
      type: integer
      format: int64
    Token:
      description: >-
        Random, and new for each attempt. Reuse it only to repeat a call of that attempt.
        A claim gets INVALID_PAYLOAD if its token is the key, id, endpoint, tenant or bearer
        token, or a placeholder such as "undefined", whatever its letter case, spaces and punctuation.
      type: string
      minLength: 1
      maxLength: 255
    Tenant:
      description: A bearer token whose tenant is * must name one to claim. Any other may name only its own.
      type: string
      maxLength: 255
    Name: {type: string, minLength: 1, maxLength: 128}
    Seconds: {type: number, minimum: 1, maximum: 86400}
    Steps:
      type: array
      items:
        type: object
        additionalProperties: false
        required: [name, step_id, state, begun_at]
        properties:
          name: {$ref: "#/components/schemas/Name"}
          step_id: {$ref: "#/components/schemas/ID"}
          state: {type: string, enum: [begun, done, declined, not_run]}
          begun_at: {type: string, format: date-time}
          ended_at: {type: string, format: date-time}
          reason: {type: string}
    BeginStep:
      type: object
      additionalProperties: false
      required: [token]
      properties:
        token: {$ref: "#/components/schemas/Token"}
        tenant: {$ref: "#/components/schemas/Tenant"}
        max_execution_seconds: {$ref: "#/components/schemas/Seconds"}
        rerun_window_seconds:
          description: How long after its first beginning a step in doubt may simply run again.
          type: number
          minimum: 0
        no_lookup:
          description: No run can look the step up. A doubt that can't be rerun then makes the flow a dead letter at once.
          type: boolean
    FinishStep:
      type: object
      additionalProperties: false
      required: [token, outcome]
      properties:
        token: {$ref: "#/components/schemas/Token"}
        tenant: {$ref: "#/components/schemas/Tenant"}
        outcome: {type: string, enum: [executed, no_effect, pending]}
        result: {description: Any JSON of up to 64 KiB., nullable: true}
        declined: {type: boolean, description: Marks the result as a refusal.}
        reason: {type: string, description: Shown to operators., maxLength: 1024}
        ticket: {type: string, description: "For no_effect on a step in doubt: the ticket that you had before you looked."}
        fenced: {type: boolean, description: "In place of a ticket: the earlier run's work can no longer take effect."}
    StepAnswer:
      type: object
      additionalProperties: false
      required: [step_id]
      properties:
        step_id: {$ref: "#/components/schemas/ID"}
        rerun: {type: boolean, description: An earlier beginning is still in doubt.}
        max_execution_seconds: {type: number, description: "The time that the work has, from the sending of this call."}
        result: {nullable: true}
        declined: {type: boolean}
    Resume:
      type: object
      additionalProperties: false
      required: [token]
      properties:
        token: {$ref: "#/components/schemas/Token"}
        tenant: {$ref: "#/components/schemas/Tenant"}
        ttl_seconds: {$ref: "#/components/schemas/Seconds"}
    Resumed:
      type: object
      additionalProperties: false
      required: [id, fence, payload, tenant, endpoint, key, steps]
      properties:
        id: {$ref: "#/components/schemas/ID"}
        fence: {$ref: "#/components/schemas/Fence"}
        payload: {nullable: true}
        tenant: {type: string}
        endpoint: {type: string}
        key: {type: string}
        steps: {$ref: "#/components/schemas/Steps"}
    Labels:
      description: Up to 8 strings or numbers to find the record by, each of up to 256 bytes. Others are left out.
      nullable: true
    Standing:
      type: object
      additionalProperties: false
      required: [state, id]
      properties:
        state: {type: string, enum: [FREE, PROCESSING, IN_DOUBT, COMPLETED, FAILED, CANCELLED]}
        id: {$ref: "#/components/schemas/ID"}
        status: {$ref: "#/components/schemas/Status"}
    Status: {type: integer, minimum: 200, maximum: 599}
    Headers:
      type: object
      additionalProperties: {type: array, items: {type: string}}
    Body:
      description: The body as text. A body that is not UTF-8 is in body_base64 instead.
      type: string
    BodyBase64: {type: string, format: byte}
    Claim:
      type: object
      additionalProperties: false
      description: It has either payload or http.
      required: [endpoint, key, token]
      properties:
        endpoint: {type: string, minLength: 1, maxLength: 2048, example: POST /v1/charges}
        key: {type: string, pattern: "^[ -~]{1,255}$"}
        token: {$ref: "#/components/schemas/Token"}
        tenant: {$ref: "#/components/schemas/Tenant"}
        payload:
          description: Any JSON. Only its fingerprint is stored, unless it is a flow's input.
          nullable: true
        http:
          description: An HTTP request's content, which is compared as the gateway compares it. Not for a flow.
          type: object
          additionalProperties: false
          properties:
            query: {type: string, description: "As it was sent, without the question mark."}
            content_type: {type: string}
            content_encoding: {type: string}
            body_base64: {$ref: "#/components/schemas/BodyBase64"}
        flow: {$ref: "#/components/schemas/Name"}
        labels: {$ref: "#/components/schemas/Labels"}
        ttl_seconds:
          description: How long the claim lives without a heartbeat. etcd raises it to its own minimum.
          type: number
          minimum: 1
          maximum: 86400
          default: 30
        wait_seconds:
          description: How long to wait for a running attempt. The default is the server's.
          type: number
          minimum: 0
          maximum: 300
        max_execution_seconds:
          description: The longest the work can run, heartbeats or not. The default is the server's.
          type: number
          minimum: 1
          maximum: 86400
    Grant:
      type: object
      additionalProperties: false
      required: [id, fence]
      properties:
        id: {$ref: "#/components/schemas/ID"}
        fence: {$ref: "#/components/schemas/Fence"}
        fingerprint: {type: string, pattern: "^[0-9a-f]{64}$", description: For a claim with http.}
        steps: {$ref: "#/components/schemas/Steps"}
    Heartbeat:
      type: object
      additionalProperties: false
      required: [token]
      properties:
        token: {$ref: "#/components/schemas/Token"}
        tenant: {$ref: "#/components/schemas/Tenant"}
    Finish:
      type: object
      additionalProperties: false
      required: [token, outcome]
      properties:
        token: {$ref: "#/components/schemas/Token"}
        tenant: {$ref: "#/components/schemas/Tenant"}
        outcome:
          description: executed needs a status, and stores the response whatever that is. no_effect frees the key. pending makes it a dead letter.
          type: string
          enum: [executed, no_effect, pending]
        status: {$ref: "#/components/schemas/Status"}
        headers:
          type: object
          additionalProperties:
            oneOf:
              - {type: string}
              - {type: array, items: {type: string}}
        body: {$ref: "#/components/schemas/Body"}
        body_base64: {$ref: "#/components/schemas/BodyBase64"}
        reason: {type: string, description: Shown to operators., maxLength: 1024}
        labels: {$ref: "#/components/schemas/Labels"}
        discard: {type: boolean, description: "Keep only the status, so that retries get RESPONSE_NOT_KEPT."}
    Answer:
      type: object
      additionalProperties: false
      required: [id, state]
      properties:
        id: {$ref: "#/components/schemas/ID"}
        state:
          description: The last three answer only a finish. PROCESSING is a flow that will be resumed.
          type: string
          enum: [COMPLETED, FAILED, IN_DOUBT, FREE, PROCESSING]
        status: {$ref: "#/components/schemas/Status"}
        headers: {$ref: "#/components/schemas/Headers"}
        body: {$ref: "#/components/schemas/Body"}
        body_base64: {$ref: "#/components/schemas/BodyBase64"}
    Record:
      type: object
      additionalProperties: false
      required: [id, fence, state, fingerprint, tenant, endpoint, key, started_at]
      properties:
        id: {$ref: "#/components/schemas/ID"}
        fence: {$ref: "#/components/schemas/Fence"}
        state: {type: string, enum: [PROCESSING, IN_DOUBT, COMPLETED, FAILED, CANCELLED]}
        labels: {$ref: "#/components/schemas/Labels"}
        fingerprint: {type: string, pattern: "^[0-9a-f]{64}$"}
        tenant: {type: string}
        endpoint: {type: string}
        key: {type: string}
        started_at: {type: string, format: date-time}
        doubted_at: {type: string, format: date-time}
        finished_at: {type: string, format: date-time}
        flow: {$ref: "#/components/schemas/Name"}
        resume_at: {type: string, format: date-time}
        steps: {$ref: "#/components/schemas/Steps"}
        status: {$ref: "#/components/schemas/Status"}
        headers: {$ref: "#/components/schemas/Headers"}
        body: {$ref: "#/components/schemas/Body"}
        body_base64: {$ref: "#/components/schemas/BodyBase64"}
    Problem:
      type: object
      required: [status, code, detail, error]
      properties:
        type: {type: string}
        title: {type: string}
        status: {type: integer}
        detail: {type: string}
        step_id: {$ref: "#/components/schemas/ID"}
        fence: {$ref: "#/components/schemas/Fence"}
        ticket:
          description: The waiting rule's time has passed for this step. Look it up now.
          type: string
        original_status:
          description: With a 410, how the key's work ended.
          type: integer
        code:
          type: string
          enum:
            - MISSING_IDEMPOTENCY_KEY
            - INVALID_IDEMPOTENCY_KEY
            - MALFORMED_PAYLOAD
            - INVALID_PAYLOAD
            - UNKNOWN_TENANT
            - NOT_FOUND
            - REQUEST_IN_FLIGHT
            - CLAIM_LOST
            - KEY_CANCELLED
            - TOO_EARLY
            - RESPONSE_EXPIRED
            - RESPONSE_NOT_KEPT
            - REQUEST_TOO_LARGE
            - PAYLOAD_MISMATCH
            - OUTCOME_UNKNOWN
            - STORE_UNAVAILABLE
            - OVERLOADED
        error:
          type: object
          required: [type, code, message]
          properties:
            type: {type: string}
            code: {type: string}
            message: {type: string}
