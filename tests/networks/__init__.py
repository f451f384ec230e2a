"""The lab's pod networks, and the mutation test that judges `trace` on them."""
