# b joined by itself, and is another person than its account. What it removes in its own name is not binding.
story seed=1639 peers=6 members=3 admins=3 replicas=0 readd-size=256 from-join=0 delay-ms=5 discovery=1 low-power=0 format=2 accounts=1 wary=0 rest-s=2
f dials c
f links-to a
c remove-device a
b links-to f
b unlinks-with-phrase a
