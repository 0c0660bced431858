#!/bin/sh
# Plays one role of docker-compose.yml: does what its owner would do once, then runs it.
set -eu
role=$1
cd

# Posts a file whole, so that nobody reads half of it.
send() { install -m 644 "$1" "/post/.$2" && mv "/post/.$2" "/post/$2"; }
receive() { until [ -e "/post/$1" ]; do sleep 0.2; done && echo "/post/$1"; }
# Runs a command unless an earlier start of this container has.
once() { [ -e "done-$1" ] || { "$@" && touch "done-$1"; }; }

init() {
    case $role in
    s1) modelkin server init s1 --side s1 --s2-address s2:7442 ;;
    s2) modelkin server init s2 --side s2 ;;
    *) modelkin init "$role" ;;
    esac
}

s1_setup() {
    modelkin server peer "$(receive s2.toml)" &&
        modelkin roster add "$(receive victim.toml)" "$(receive suspect.toml)" &&
        # One person holds both servers here, so the evidence is marked as practice.
        modelkin panel create --address s1:7441 --days 3650 --practice &&
        send panel.toml proposal.toml
}

s2_setup() {
    modelkin server peer "$(receive s1.toml)" &&
        modelkin roster add "$(receive victim.toml)" "$(receive suspect.toml)" &&
        cp "$(receive proposal.toml)" panel.toml &&
        modelkin panel sign panel.toml &&
        send panel.toml panel.toml
}

join() {
    modelkin panel add "$(receive panel.toml)" && modelkin contact add "$(receive "$1.toml")" || return
    until modelkin case list >/dev/null 2>&1; do sleep 0.2; done
}

# The victim also trains the suspect's two models, since the story needs one of them to be its own.
train() { rm -rf demo && modelkin demo --export demo; }

open_cases() {
    modelkin model add demo/victim.onnx --data demo/data.npz --from-scratch || return
    for model in copy independent; do
        until [ -e "/post/$model.case" ]; do
            modelkin case open --suspect suspect --terms demo/terms.toml --json >opened.json || return
            sed -n 's/.*"case": "\(.*\)".*/\1/p' opened.json >"$model.case"
            send "demo/$model.onnx" "$model.onnx" && send "$model.case" "$model.case" || return
        done
    done
}

accept_cases() {
    for model in copy independent; do
        id=$(cat "$(receive $model.case)")
        cp "/post/$model.onnx" . && modelkin model add "$model.onnx" --from-scratch &&
            modelkin case review "$id" --model "$model" &&
            modelkin case accept "$id" --model "$model" || return
    done
}

once init
send .modelkin/card.toml "$role.toml"
case $role in
s1 | s2)
    once "${role}_setup"
    exec modelkin server run
    ;;
victim)
    once train
    join suspect
    once open_cases
    for model in copy independent; do
        modelkin case watch "$(cat "/post/$model.case")" >result.txt
        cat result.txt
        echo "Against the $model model: $(sed -n 's/^verdict *//p' result.txt)"
    done
    ;;
suspect)
    join victim
    once accept_cases
    ;;
esac
exec modelkin daemon
