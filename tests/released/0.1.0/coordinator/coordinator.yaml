name: hashfed
hosts:
- 127.0.0.1
port: 35549
broker_port: 44777
certificate_days: 90.0
