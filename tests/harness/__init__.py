"""What the scenarios are written in: a lab, its API, pods, real connections, and portdrift."""
