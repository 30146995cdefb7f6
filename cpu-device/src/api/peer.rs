//! Peer access. Any two devices can have it, and without it a kernel faults on the other's memory.

use super::prelude::*;
use crate::memory::{Grant, Source};

pub fn cuDeviceCanAccessPeer(can: Out<c_int>, device: Device, peer: Device) -> Result {
    can.set((device.0 != peer.0).into())
}

/// The performance rank, then whether there is access, atomics, arrays, and only some atomics.
pub fn cuDeviceGetP2PAttribute(value: Out<c_int>, attribute: c_uint, from: Device, to: Device) -> Result {
    if from.0 == to.0 {
        return Err(CUresult::INVALID_DEVICE);
    }
    value.set(*[0, 1, 1, 0, 0].get((attribute as usize).wrapping_sub(1)).ok_or(CUresult::INVALID_VALUE)?)
}

fn grant_of(peer: CUcontext) -> Result<(Arc<Context>, Arc<Context>, Grant)> {
    let (context, peer) = (Context::current()?, Context::get(peer)?);
    let grant = Grant { source: Source::Context(peer.handle), device: context.device, holder: context.handle };
    Ok((context, peer, grant))
}

pub fn cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint) -> Result {
    let (context, peer, grant) = grant_of(peer)?;
    require(flags == 0)?;
    if context.id == peer.id {
        Err(CUresult::INVALID_CONTEXT)
    } else if context.device == peer.device {
        Err(CUresult::PEER_ACCESS_UNSUPPORTED)
    } else if context.memory.set_grant(grant, true) {
        Ok(())
    } else {
        Err(CUresult::PEER_ACCESS_ALREADY_ENABLED)
    }
}

pub fn cuCtxDisablePeerAccess(peer: CUcontext) -> Result {
    let (context, _, grant) = grant_of(peer)?;
    context.drain();
    if context.memory.set_grant(grant, false) { Ok(()) } else { Err(CUresult::PEER_ACCESS_NOT_ENABLED) }
}
