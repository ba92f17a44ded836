version: "2"

run:
  build-tags: [live]
  timeout: 10m

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - gosec
    - intrange
    - makezero
    - misspell
    - modernize
    - nilerr
    - nilnesserr
    - noctx
    - nolintlint
    - predeclared
    - reassign
    - revive
    - testifylint
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    depguard:
      rules:
        engine:
          files: ["**/pool/*.go", "**/pool/internal/**", "!$test"]
          deny:
            - {pkg: net/http, desc: the engine leaves HTTP to its Backend}
            - {pkg: github.com/gophercloud, desc: the engine leaves Neutron to its Backend}
            - {pkg: github.com/portpool/portpool/drivers, desc: "drivers import the engine, not the reverse"}
        library:
          files: ["$all", "!**/examples/**"]
          deny:
            - {pkg: k8s.io, desc: importers of the library must inherit no Kubernetes version}
            - {pkg: sigs.k8s.io, desc: importers of the library must inherit no Kubernetes version}
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    exhaustive:
      default-signifies-exhaustive: true
    gocognit:
      min-complexity: 30
    gosec:
      excludes:
        - G104 # errcheck covers it
        - G115 # flags every integer conversion
        - G304 # reading the file that the user names is the job
        - G404 # jitter and simulations need no secure randomness
        - G706 # slog escapes the values it logs
        - G703 # as G304, for writing
    nolintlint:
      require-explanation: true
      require-specific: true
    testifylint:
      disable: [require-error] # a test may go on to check more after a wrong error
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [gosec, noctx, unparam]

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
