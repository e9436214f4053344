# The last event that a consumer had acknowledged expired, and the others of its record were then repeated.
history seed=9 peers=4 members=2 admins=2 replicas=1 fan-out=0 from-join=1 retention-hours=1440
a publishes 1
