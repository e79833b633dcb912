apiVersion: fixtures.example.com/v1
kind: Widget
metadata:
  name: a
  labels: {tier: web, rank: "1"}
spec:
  color: red
  shape: round
  size: 3
  shiny: true
  maker: {name: acme}
  # These are not the object's own.
  metadata: {name: decoy, resourceVersion: "7", labels: {tier: db}}
---
apiVersion: fixtures.example.com/v1
kind: Widget
metadata:
  name: b
  labels: {tier: db, rank: "5"}
  annotations: {note: "<b> & \"quotes\" \\ \u2028 é 世界"}
spec: {color: "blue, <&> = \"é\"", shape: square, size: 9007199254740993, shiny: false, ratio: 0.5}
---
apiVersion: fixtures.example.com/v1
kind: Widget
metadata: {name: c}
spec: {color: null}
---
apiVersion: fixtures.example.com/v1
kind: Widget
metadata:
  name: d
  labels: {tier: "", example.com/owner: ann}
---
apiVersion: fixtures.example.com/v1
kind: Widget
metadata:
  name: a
  namespace: fixtures-b
  labels: {tier: web}
spec: {color: red}
---
apiVersion: fixtures.example.com/v1
kind: Planet
metadata: {name: mars}
# Keys that sort before apiVersion and after metadata.
age: 4.6
moons: [phobos, deimos]
---
apiVersion: fixtures.example.com/v1
kind: Planet
metadata: {name: venus}
